"""The order of the steps, and what each depends on."""

from collections.abc import Callable, Collection, Sequence
from functools import cache

from wildworld_assets.engine.session import Session
from wildworld_assets.engine.stage import CheckStage, Stage, Step
from wildworld_assets.thresholds import Thresholds


class Graph:
    def __init__(
        self,
        steps: Sequence[Step],
        session_type: type[Session],
        check_settings: Callable[[Thresholds], object],
    ) -> None:
        self.steps, self.session_type = tuple(steps), session_type
        self.check_settings = check_settings
        """Raises UsageError for thresholds and plug-ins that do not go together."""
        self.routine = tuple(step for step in steps if not step.on_request)
        """What `wildworld run` and the sensor keep up to date."""
        self.step_of = {table.name: step for step in steps for table in step.tables}
        self.lineage = cache(self._lineage)

    def _lineage(self, step: Step) -> frozenset[Step]:
        """The step and all that must come before it, blocking checks included."""
        upstream = (*step.needs, *step.after) if isinstance(step, Stage) else step.needs
        earlier = self.steps[: self.steps.index(step)]
        gates = [gate for gate in earlier if isinstance(gate, CheckStage) and gate.blocking]
        return frozenset([step]).union(
            *map(self.lineage, [*(self.step_of[t.name] for t in upstream), *gates])
        )

    def steps_for(self, tables: Collection[str]) -> tuple[Step, ...]:
        """The steps that bring these tables up to date."""
        wanted = frozenset[Step]().union(*(self.lineage(self.step_of[name]) for name in tables))
        return tuple(step for step in self.steps if step in wanted)
