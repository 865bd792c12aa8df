"""The end of the chart's values.schema.json, which is generated from the config models."""

import json

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from dra.controller.config import ControllerConfig
from dra.devices.policies.cpusets import Cpusets
from dra.devices.policies.topology import TightestSet
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.plugins.registry import EARLY_PLUGINS, LATE_PLUGINS
from dra.scheduler.wasm.settings import WasmSettings

_MARK = '  "$comment": "`make manifests` generates the rest from the config models.",\n'
_PLUGINS = {plugin.__name__: plugin.Settings for plugin in (*EARLY_PLUGINS, *LATE_PLUGINS)}
_POLICIES = {"cpusets": Cpusets.Settings, "tightest-set": TightestSet.Settings}


class _RulesOnly(GenerateJsonSchema):
    """Helm uses no titles and no defaults."""

    def field_title_should_be_set(self, schema):
        return False

    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])


def definitions():
    settings = filter(None, (*_PLUGINS.values(), *_POLICIES.values(), WasmSettings))
    models = [(each, "validation") for each in (SchedulerConfig, ControllerConfig, *settings)]
    found = models_json_schema(models, schema_generator=_RulesOnly)[1]["$defs"]
    for each in found.values():
        each.pop("title", None)
        each.pop("description", None)
    # A model's own validators are not in its schema: a guest is named after its file.
    del found["PluginEntry"]["required"]
    guest = {"required": ["wasm"], "properties": {"wasm": {"type": "string"}}}
    found["PluginEntry"] |= {
        "if": guest,
        "then": _settings(WasmSettings),
        "else": {"required": ["name"], "allOf": _settings_by_name(_PLUGINS)},
    }
    found["PolicyEntry"]["allOf"] = _settings_by_name(_POLICIES)
    return found


def _settings_by_name(models):
    return [
        {"if": {"required": ["name"], "properties": {"name": {"enum": names}}}, "then": rule}
        for model in dict.fromkeys(models.values())
        for names, rule in [([n for n in models if models[n] is model], _settings(model))]
    ]


def _settings(model):
    rule = {"$ref": f"#/$defs/{model.__name__}"} if model else {"additionalProperties": False}
    return {"properties": {"settings": {"if": {"type": "object"}, "then": rule}}}


def regenerated(schema):
    """The text of values.schema.json, with a line for each model."""
    lines = (f"    {json.dumps(name)}: {json.dumps(each)}" for name, each in definitions().items())
    return schema.split(_MARK)[0] + _MARK + '  "$defs": {\n' + ",\n".join(lines) + "\n  }\n}\n"
