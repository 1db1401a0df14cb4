"""What the node itself shows: its kubelet and runtime, their files, and the machine."""

import time
from pathlib import Path

from allocwatch.inputs.kubelet_settings import Files, Loaded
from allocwatch.kube import kubelet_config, machine, runtimes
from allocwatch.kube.disks import Disks, Folder
from allocwatch.kube.options import NodeOptions
from allocwatch.kube.processes import Daemon, Daemons, text
from allocwatch.model.budgets.allocatable import Capacity
from allocwatch.model.budgets.kubelet import Settings
from allocwatch.model.budgets.node import Filesystem, Resources

#: Local files are looked at no more often than this, however often we are asked.
RECHECK_SECONDS = 0.9


class LocalNode:
    """`captured` is a capture's capacity: it keeps that, and no command line or config file."""

    def __init__(self, options: NodeOptions, captured: Resources | None) -> None:
        self._options, self._captured, self._live = options, captured, options.live
        self._processes = Daemons(options.root, options.subtree, self._live)
        self._files = Files(options.root)
        self._checked: float | None = None
        self._disks = Disks(options.root)
        self._chosen_from: object = None
        self._image_keeper: Daemon | None = None
        self._images: Folder | None = None
        #: The kubelet and the runtime that it uses; and the other runtimes.
        self.daemons: tuple[Daemon, ...] = ()
        self.unused: tuple[Daemon, ...] = ()
        #: The last one seen, which may have ended since.
        self.kubelet_process: Daemon | None = None
        self.loaded = Loaded(None)
        self.capacity: Capacity | None = None
        self.filesystem: Filesystem | None = None
        self.driver: str | None = None

    def refresh(self, better: Settings | None, runtime: str | None) -> bool:
        """Whether a new kubelet has started. `better` beats its own files, for the paths in it."""
        options, now = self._options, time.monotonic()
        if options.detached or (
            self._checked is not None and now < self._checked + RECHECK_SECONDS
        ):
            return False
        first, self._checked = self._checked is None, now
        found = self._processes.current()
        process = next((each for each in found if each.role == "kubelet"), None)
        restarted = process is not None and process != self.kubelet_process
        if process and restarted:
            self.kubelet_process = process
            self._files = kubelet_config.files_of(options.root, process)
            if self._captured is None:
                self.loaded = kubelet_config.from_process(process, self._files)
        settings = self.settings(better)
        if (known := (found, runtime, settings)) != self._chosen_from:
            self._chosen_from = known
            used = runtimes.in_use(found, runtime or settings.runtime)
            self.daemons = runtimes.at_endpoint(used, settings.runtime_endpoint, self._socket)
        self.unused = tuple(each for each in found if each not in self.daemons)
        had_filesystem = self.filesystem is not None
        if self._live and self.kubelet_process:
            self._find_images(self.kubelet_process)
            folder = Folder(self._files.root, settings.root_dir)
            self.filesystem = self._disks.read(folder, self._images)
        if first or restarted or (self.filesystem and not had_filesystem):
            read = machine.capacity(options.root, self.filesystem)
            self.capacity = read._replace(resources=self._captured or read.resources)
        self.driver = machine.cgroup_driver(options.root, options.subtree)
        return restarted

    @property
    def kubelet_stopped(self) -> bool:
        return self.kubelet_process is not None and self.kubelet_process not in self.daemons

    def _socket(self, containerd: Daemon) -> str:
        return runtimes.socket(containerd, kubelet_config.files_of(self._options.root, containerd))

    def _find_images(self, kubelet: Daemon) -> None:
        keeper = runtimes.image_keeper(self.daemons)
        if keeper and keeper != self._image_keeper:
            files = kubelet_config.files_of(self._options.root, keeper)
            self._image_keeper = keeper
            self._images = Folder(
                files.root, runtimes.image_folder(keeper, files, kubelet.embedded)
            )

    def settings(self, better: Settings | None) -> Settings:
        return better or (self.loaded.kubelet.settings if self.loaded.kubelet else Settings())

    def log_folder(self, better: Settings | None) -> Path | None:
        if self._options.detached:
            return None
        path, usual = self.settings(better).pod_logs_dir, Settings().pod_logs_dir
        try:
            return self._options.root / usual[1:] if path == usual else self._files.find(path)
        except (OSError, ValueError):
            return None

    def hostname(self, better: Settings | None) -> str | None:
        if (override := self.settings(better).hostname) or self._options.detached:
            return override
        return text(self._options.root / "proc/sys/kernel/hostname").strip().lower() or None
