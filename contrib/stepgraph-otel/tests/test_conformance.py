import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import stepgraph
from stepgraph.testing import ObserverConformance


class TestOpenTelemetryObserver(ObserverConformance):
    @pytest.fixture(autouse=True, params=[False, True], ids=["names", "state"])
    def _options(self, request):
        self.include_state = request.param

    def make(self):
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
        return stepgraph.observer("otel", tracer_provider=provider, include_state=self.include_state)
