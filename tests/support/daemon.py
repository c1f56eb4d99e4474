"""The daemon's part, in this process: it ticks the sensor and plays the runs that it asks for."""

import dagster as dg

from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.resources import Locations


class Daemon:
    def __init__(self, instance, captures, out):
        self.instance, self.thresholds = instance, out.parent / "thresholds.yaml"
        self.thresholds.write_text("")
        self.locations = Locations(captures=str(captures), out=str(out), thresholds_file=str(self.thresholds))
        self.definitions = build_definitions(self.locations)
        self.checks = {}

    def tick(self):
        with dg.build_sensor_context(
            instance=self.instance, definitions=self.definitions, resources={"locations": self.locations}
        ) as context:
            result = self.definitions.resolve_sensor_def("watch_captures").evaluate_tick(context)
        self.skip_reason = result.skip_message
        self.checks |= {
            e.check_name: e for e in result.asset_events if isinstance(e, dg.AssetCheckEvaluation)
        }
        return result.run_requests

    def play(self, request):
        job = self.definitions.resolve_job_def(request.job_name)
        options = {"tags": request.tags, "asset_selection": request.asset_selection}
        assert job.execute_in_process(request.run_config, instance=self.instance, **options).success
        if request.job_name == "update_plugin_assets":
            return request.asset_selection[0].to_user_string()
        return next(iter(request.run_config["ops"].values()))["config"].get("sessions", "dataset")

    def settle(self):
        """Everything that runs until the sensor has no more to launch."""
        ran = []
        while requests := self.tick():
            ran += map(self.play, requests)
            assert len(ran) < 10
        return ran

    @property
    def out_of_date(self):
        return self.checks["sessions_up_to_date"].metadata["sessions_out_of_date"].value
