"""Taking in one request's files and its job. The two are judged together, under one lock.

So nothing can change the workspace between a sync and the submission of the job that it is for.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from rvce.core.errors import RvceError
from rvce.core.messages.run import Accepted, RunConfig, RunRequest
from rvce.core.model.ids import Id
from rvce.core.model.origin import Origin
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import Aside
from rvce.core.storage import durable
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Plan, Policy
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.gate import Gate
from rvce.core.sync.receive.stage import Stage
from rvce.core.sync.rules import Selection
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.jobs.service import Jobs
from rvce_server.store.job import incoming_folder
from rvce_server.workspace import folder
from rvce_server.workspace.folder import Workspace
from rvce_server.workspace.leases import Leases, Objection

_MOST_STANDING = 100


class Intake(Gate):
    """Decides where a request's files go, and submits its job once they are there."""

    def __init__(
        self, workspace: Workspace, jobs: Jobs, request: RunRequest, config: RunConfig
    ) -> None:
        self._workspace, self._state = workspace, workspace.state
        self._jobs, self._request, self._config = jobs, request, config
        self._leases = Leases(workspace.path, jobs, request)
        self._spec = replace(config.spec, workspace=str(workspace.path))
        git = config.git and replace(config.git, dirty=request.dirty)
        self._origin: Origin | None = Origin(b"", git, config.overrides, config.command)
        self._same = bool(request.rerun and request.rerun.same)
        self._sent: Rows = {}
        self._built = self._aside = self._waited = False
        self._job = request.job
        self._version: bytes | None = None
        self._notices: list[str] = []
        self._failure: Exception | None = None

    @property
    def policy(self) -> Policy:
        config = self._config
        comes_back = Selection(config.spec.fetch + config.results).covers
        return Policy(True, self._request.force, comes_back, exact=self._same)

    def check(self) -> None:
        """Refuse now what would be refused later, before the sync has cost or changed anything."""
        request = self._request
        if (old := self._state.folder / "holds").is_dir():
            from rvce_server.workspace import upgrade

            with commit.locked(self._state):
                upgrade.take_over_leases(self._jobs.store, self._spec.workspace, old)
        if request.send and not self._same:
            self._workspace.check_source_folder(self._config, request.force)
        if not request.token or self._jobs.find(request.token):
            return
        if request.rerun:
            self._prepare_rerun()
        if request.aside is Aside.ALWAYS:
            self._spec = replace(self._spec, snapshot=True)
        if request.rerun:
            from rvce_server.workspace import reruns

            reruns.check(self._jobs, request, self._spec)
        else:
            if self._spec.backend == "builtin":
                daemon.warm_up(self._jobs.store.home)  # it starts while the files arrive
            self._jobs.check(self._spec)
        with commit.locked(self._state):
            for token in request.replaces:
                self._leases.forget(token)
            if not self._may_go_aside:
                self._leases.overcome(self._to_job())

    def judge(self, plan: Plan) -> bool:
        request = self._request
        if request.token and self._jobs.find(request.token):
            return False  # an agent whose link was cut has submitted it meanwhile
        if request.token and request.aside is Aside.ALWAYS:
            self._aside = True
        elif not self._waited and (plan.disturbed or request.aside is Aside.IF_HELD):
            self._waited = True
            self._leases.await_snapshots()
        if self._may_go_aside and not self._aside:
            rebuilds = plan.added and self._spec.build
            held = (request.aside is Aside.IF_HELD or rebuilds) and self._leases.holders()
            self._aside = bool(held or self._to_files(plan) or self._leases.to_build(self._spec))
        return not self._aside

    def admit(self, plan: Plan) -> None:
        self._workspace.check_source_folder(self._config, self._request.force)
        self._leases.overcome(self._to_files(plan))

    def committing(self, plan: Plan) -> None:
        if self._request.token:
            self._leases.overcome(self._to_job())
        if self._request.force:
            self._leases.warn(self._to_files(plan))
        own = os.fsencode(self._config.spec.description)
        self._leases.warn_of_new_files([path for path in plan.added if path != own])
        self._workspace.note_source_folder(self._config)
        self._keep_replaced(plan)

    def set_aside(self, plan: Plan, target: Rows, stage: Stage) -> bytes | None:
        if self._jobs.find(token := self._request.token):
            return None
        from rvce_server.runner.snapshots import incoming

        self._notices.append(incoming.SET_ASIDE)
        spec, mkdir = self._spec, self._config.mkdir
        return incoming.set_aside(spec, token, mkdir, self._state, plan, target, stage)

    def keeps_time(self) -> Callable[[bytes], bool]:
        comes_back, shared = self.policy.comes_back, self._leases.shared().covers
        return lambda path: comes_back(path) or shared(path)

    def committed(self, plan: Plan, target: Rows, digest: bytes) -> None:
        request = self._request
        if not request.token:
            if newer := [path for path in plan.standing if manifest.yields(target[path])]:
                self._notices.append(
                    f"{some(newer)} has changed there since it was fetched, and stands"
                )
            return
        assert self._origin
        if self._same and digest != self._origin.version and not self._jobs.find(request.token):
            from rvce_server.workspace import reruns

            self._failure = reruns.from_another_folder(request)
            durable.remove_tree(incoming_folder(self._spec.workspace, request.token))
            return
        standing = tuple(map(os.fsdecode, plan.standing[:_MOST_STANDING]))
        self._origin = replace(self._origin, version=digest, aside=self._aside, standing=standing)
        self._sent = target
        try:
            self._submit()
        except (RvceError, OSError) as error:  # the sync has happened, and its answer comes first
            self._failure = error

    def other_trees(self, names: tuple[str, ...]) -> Iterable[TreeState]:
        return folder.own_workspaces(names)

    def conclude(self) -> Accepted:
        """Submit a job that came with no files, and say what became of the request."""
        request = self._request
        if self._failure:
            raise self._failure
        if request.token and not request.send:
            with commit.locked(self._state):
                if self._same and not self._jobs.find(request.token):
                    self._prepare_rerun()  # another sync may have come since the first look
                self._submit()
        replaced = self._leases.replaced
        notices = [f"job {request.label}{old} was replaced" for old in replaced.values()]
        return Accepted(self._job, (*notices, *self._notices), tuple(replaced), self._version)

    @property
    def _may_go_aside(self) -> bool:
        request = self._request
        if not (request.token and request.send and self._spec.snapshot):
            return False
        by_force = request.replace or (request.force and request.aside is Aside.IF_REFUSED)
        return request.aside is Aside.ALWAYS or not by_force

    def _to_files(self, plan: Plan) -> list[Objection]:
        return self._leases.to_files(plan, self._config.spec.description)

    def _to_job(self) -> list[Objection]:
        if self._aside or self._jobs.find(self._request.token):
            return []
        builds = [] if self._built else self._leases.to_build(self._spec)
        return builds + self._leases.to_results(self._spec)

    def _prepare_rerun(self) -> None:
        from rvce_server.workspace import reruns

        again = reruns.prepare(self._state, self._jobs, self._request, self._spec, self._origin)
        self._spec, self._origin, self._sent, self._built = again

    def _keep_replaced(self, plan: Plan) -> None:
        """What leaves the workspace enters the store, in case its branch comes back."""
        held = self._state.manifest(f"in-{self._config.pair_name()}").rows
        arriving = {step.row[2:] for step in plan.steps}
        old = ((step.path, held.get(step.path, b"")) for step in plan.steps if step.replaces)
        files = [(p, row) for p, row in old if manifest.is_file(row) and row[2:] not in arriving]
        if files:
            store, root = self._state.store, self._state.root
            store.refresh()
            store.keep(files, lambda path: os.path.join(root, path), leaving=True)

    def _submit(self) -> None:
        request, spec, jobs = self._request, self._spec, self._jobs
        if id := jobs.find(request.token):
            origin = jobs.open(id).submission.origin
            self._job, self._version = request.job or id, origin.version if origin else None
            return
        place = incoming_folder(spec.workspace, request.token)
        try:
            objections = self._to_job() if request.force or not request.send else []
            self._leases.overcome(objections)
            self._leases.warn(objections)
            self._leases.add(request.token, spec, self._aside)
            if spec.snapshot and self._origin and not self._built:
                from rvce_server.runner.snapshots import incoming

                incoming.note_manifests(place, self._sent, self._state)
            self._job = self._hand_in()
        except RvceError:
            durable.remove_tree(place)
            raise

    def _origin_of(self, spec: JobSpec) -> Origin | None:
        origin = self._origin
        if origin and not self._same:
            origin = replace(origin, after=spec.dependencies)
        if origin and not spec.snapshot:
            before = self._jobs.store.each([Id.parse(id).job for id in spec.dependencies])
            apart = (
                it for it in before if it.spec.snapshot and it.spec.workspace == spec.workspace
            )
            origin = replace(origin, out_of_sight=tuple(job.id for job in apart))
        return origin

    def _hand_in(self) -> str:
        request, spec, text = self._request, self._spec, self._config.text
        origin = self._origin_of(spec)
        if origin and self._same:
            self._version = origin.version  # another folder may have run it since this one
        if request.rerun:
            from rvce_server.jobs.manage import rerun

            return rerun.submit(self._jobs, request, spec, text, origin, self._built)
        notice = self._notices.append
        return self._jobs.submit(
            spec, request.token, text, actor=request.actor, notice=notice, origin=origin
        )
