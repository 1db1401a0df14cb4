from types import SimpleNamespace

from allocwatch.collector import mounts
from allocwatch.collector.file_use import largest_in_memory
from allocwatch.collector.mounts import Mount, PodVolumes

POD = "/var/lib/kubelet/pods/1234/volumes/kubernetes.io~"


def test_only_a_pods_own_empty_dirs_are_looked_into_and_its_volumes_have_their_names(monkeypatch):
    table = [
        Mount("0:50", "/", f"{POD}empty-dir/frames", "tmpfs", "tmpfs"),
        Mount("0:51", "/", f"{POD}projected/token", "tmpfs", "tmpfs"),
        Mount("0:52", "/", f"{POD.replace('1234', '99')}empty-dir/theirs", "tmpfs", "tmpfs"),
        Mount("8:16", "/", f"{POD}csi/pvc-7/mount", "ext4", "/dev/sdb"),
    ]
    monkeypatch.setattr(mounts, "mounts_of", lambda _: dict(enumerate(table)))
    volumes = PodVolumes(7, "1234")
    assert volumes.in_memory == {"frames": f"/proc/7/root{POD}empty-dir/frames"}
    assert volumes.name(Mount("8:16", "/", "/data", "ext4", "/dev/sdb")) == "pvc-7"
    assert volumes.name(Mount("8:1", f"{POD}empty-dir/tmp", "/tmp", "xfs", "/dev/sda1")) == "tmp"
    assert volumes.name(Mount("8:1", "/srv", "/srv", "xfs", "/dev/sda1")) is None


def test_a_filesystem_that_can_hang_is_never_asked():
    remote = [("nfs4", "files:/home"), ("fuse.s3fs", "s3fs"), ("fuseblk", "/dev/sdb1")]
    assert not any(Mount("0:1", "/", "/data", *each).on_disk for each in remote)
    assert Mount("0:1", "/", "/", "overlay", "overlay").on_disk


def test_an_empty_dirs_largest_files_are_found_and_its_links_lead_nowhere(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_bytes(b"x" * 900_000)
    (volume := tmp_path / "volume/deep").mkdir(parents=True)
    (volume / "large").write_bytes(b"x" * 300_000)
    (volume.parent / "small\udcff").write_bytes(b"x" * 5000)
    (volume / "folder").symlink_to(outside)
    (volume / "file").symlink_to(outside / "private")
    found = largest_in_memory({}, SimpleNamespace(in_memory={"frames": str(volume.parent)}), iter)
    assert [(each.volume, each.path) for each in found] == [
        ("frames", "deep/large"),
        ("frames", "small\\xff"),
    ]
