"""A cause is its name, its module and its words. None may be left out."""

from pkgutil import iter_modules

from allocwatch.model.felt import CAUSES
from allocwatch.model.judging import causes
from allocwatch.views.causes import WORDS


def test_every_cause_has_a_name_a_module_and_words():
    assert set(CAUSES) == {each.name for each in iter_modules(causes.__path__)} == WORDS.keys()
