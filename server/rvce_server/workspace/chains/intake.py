"""Taking in a job that waits for named jobs, with all those that are submitted together with it."""

from __future__ import annotations

from dataclasses import replace

from rvce.core.errors import UsageError
from rvce.core.messages.run import Accepted, RunConfig, RunRequest
from rvce.core.model.ids import job_of
from rvce.core.model.spec import JobSpec
from rvce.core.sync.plan import Plan
from rvce_server.jobs.service import Jobs, new_submission
from rvce_server.runner.chains import members
from rvce_server.store import audit, dependencies
from rvce_server.store.events import Description
from rvce_server.system import login
from rvce_server.workspace.chains.earlier import Earlier
from rvce_server.workspace.folder import Workspace
from rvce_server.workspace.intake import Intake
from rvce_server.workspace.leases import Objection


class ChainIntake(Intake):
    """The request's own job is the first. If any job of the chain is refused, they all are."""

    def __init__(
        self, workspace: Workspace, jobs: Jobs, request: RunRequest, config: RunConfig
    ) -> None:
        super().__init__(workspace, jobs, request, config)
        assert config.chain
        self._chain = config.chain
        self._rest = [replace(it, workspace=self._spec.workspace) for it in config.chain.rest]

    def check(self) -> None:
        if not self._jobs.find(self._request.token):
            earlier = Earlier(self._jobs, self._request, self._chain)
            if self._same:
                earlier.check_unchanged(self._jobs.open(self._request.job))
            self._spec, *self._rest = map(earlier.put_before, (self._spec, *self._rest))
            self._notices += earlier.notices
            for spec in self._rest:
                self._checked(spec)
        super().check()

    def conclude(self) -> Accepted:
        accepted = super().conclude()
        rest = members.ids(self._jobs.store, self._request.token) if self._rest else ()
        return replace(accepted, rest=tuple(rest))

    def _checked(self, spec: JobSpec) -> JobSpec:
        try:
            return self._jobs.check(spec)
        except UsageError as error:
            raise UsageError(f"{spec.name}: {error}") from None

    def _with_outsiders(self) -> list[JobSpec]:
        """The others, each as if it came after all that those before it in the chain come after."""
        specs = {self._spec.section: self._spec}
        for spec in self._rest:
            ids = [id for name in spec.waits if name in specs for id in specs[name].dependencies]
            specs[spec.section] = replace(spec, after=(*spec.after, *ids))
        return list(specs.values())[1:]

    def _to_job(self) -> list[Objection]:
        if self._aside or self._jobs.find(self._request.token):
            return []
        others = [each for spec in self._with_outsiders() for each in self._leases.to_results(spec)]
        return self._to_replace(super()._to_job() + others + self._to_inputs())

    def _to_inputs(self) -> list[Objection]:
        """The jobs that go on from what an earlier one of these names has left in the workspace."""
        spec, store, holders = self._spec, self._jobs.store, []
        redone = {(it.description, it.section) for it in (spec, *self._rest) if not it.snapshot}
        awaited = {str(id.job) for id in dependencies.ancestors(store, spec.dependencies)}
        for lease in self._leases.holders():
            job = store.open(lease.job)
            before = dependencies.ancestors(store, job.spec.dependencies) if job.spec.waits else []
            for other in store.each([id.job for id in before]):
                will_wait = other.id == job_of(self._request.job) and not job.has_started
                is_redone = (other.spec.description, other.spec.section) in redone
                if is_redone and not will_wait and job.id not in awaited:
                    holders.append(lease)
                    break
        return [Objection(holders, "inputs")] * bool(holders)

    def _to_files(self, plan: Plan) -> list[Objection]:
        return self._to_replace(super()._to_files(plan))

    def _to_replace(self, objections: list[Objection]) -> list[Objection]:
        """For `--replace`: also those jobs of the holders' chains that this one runs again.

        The last comes first, or cancelling one might set off the next.
        """
        if not (objections and self._request.replace):
            return objections
        store, sections = self._jobs.store, {it.section for it in (self._spec, *self._rest)}
        holders = {lease.job: lease for each in objections for lease in each.holders}
        before = store.each([id.job for id in dependencies.ancestors(store, tuple(holders))])
        chains = store.each(sorted({int(id) for job in before for id in job.chain}))
        redone = {job.id for job in chains if job.spec.section in sections}
        holders |= {lease.job: lease for lease in self._leases.holders() if lease.job in redone}
        ordered = [holders[id] for id in sorted(holders, key=int, reverse=True)]
        return [objections[0]._replace(holders=ordered)]

    def _hand_in(self) -> str:
        if not self._rest:
            return super()._hand_in()
        request, store, submissions = self._request, self._jobs.store, []
        for number, spec in enumerate((self._spec, *self._rest)):
            token = f"{request.token}-{number}" if number else request.token
            spec = self._jobs.check(
                replace(spec, snapshot=self._spec.snapshot), self._notices.append
            )
            origin = self._origin_of(spec)
            origin = origin and replace(origin, chain=request.token)
            built = replace(spec, python="") if number else spec  # only the first job makes that
            submission = new_submission(built, token, request.actor, origin)
            submissions.append(replace(submission, spec=spec, prepare=True))
        self._notices = list(dict.fromkeys(self._notices))
        own, *rest = submissions
        for submission, spec in zip(rest, self._with_outsiders()):
            if not submission.spec.snapshot:
                self._leases.note_rival(submission.token, spec)
        members.write_down(self._spec.workspace, request.token, rest)
        first = store.create(own, Description(self._config.text), login.capture())
        audit.record(store.home, "submit", first.id, own.spec.name, actor=request.actor)
        members.create(store, first)
        self._jobs.hand_over(first)
        return first.id
