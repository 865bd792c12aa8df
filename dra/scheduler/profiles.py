"""From the config file to profiles with their plugins and policies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dra.api.errors import InputError
from dra.devices.policy import DevicePolicy
from dra.runtime.extensions import apply_settings, load_extension
from dra.runtime.time_limits import limit_hooks
from dra.scheduler.config import PluginEntry, ProfileConfig, SchedulerConfig
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Handle, Plugin
from dra.scheduler.framework.eviction import EvictionPolicy
from dra.scheduler.framework.waiting import WaitingPod
from dra.scheduler.plugins.preemption.quota_policy import EvictWithinQuotas
from dra.scheduler.plugins.registry import EARLY_PLUGINS, ESSENTIAL_PLUGINS, LATE_PLUGINS
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.scheduler.wasm.loading import load_guest

if TYPE_CHECKING:
    from dra.scheduler.cluster.connection import ClusterConnection

PLUGIN_GROUP = "dra.plugins"
POLICY_GROUP = "dra.policies"

_BUILT_IN = {plugin.__name__: plugin for plugin in (*EARLY_PLUGINS, *LATE_PLUGINS)}


def build_profiles(
    config: SchedulerConfig,
    snapshot: Snapshot,
    *,
    policies: Sequence[str | DevicePolicy] = (),
    plugins: Sequence[Plugin] = (),
    live: "ClusterConnection | None" = None,
    source: str = "the config",
    eviction_policy: EvictionPolicy | None = None,
) -> dict[str, Profile]:
    """By scheduler name. `policies` join the config's, and `plugins` its first profile's.

    Raises InputError, which names the config by `source`.
    """
    loaded = _load_policies(config, policies, source)
    snapshot.claims.own(config.ownership.drivers)
    eviction_policy = eviction_policy or EvictWithinQuotas(snapshot)
    waiting: dict[str, WaitingPod] = {}
    profiles: dict[str, Profile] = {}
    for position, section in enumerate(config.profiles):
        where = f"{source}: profiles[{position}]"
        chosen = _load_plugins(section, () if position else plugins, where)
        profile = profiles[section.scheduler_name] = Profile(
            section.scheduler_name, chosen, snapshot, config.gangs
        )
        guests = {entry.name for entry in section.plugins if entry.wasm}
        if all(plugin.name in guests for plugin in profile.at["bind"]):
            raise InputError(f"{where}.plugins: no plugin binds pods. Enable DefaultBinder.")
        handle = Handle(snapshot, profile.trial, loaded, waiting, live, eviction_policy)
        for plugin in chosen:
            plugin.handle = handle
            limit_hooks("plugin", plugin, config.hook_seconds, plugin.name)
        profile.set_up()
    if len({tuple(p.name for p in each.at["sort_key"][-1:]) for each in profiles.values()}) > 1:
        raise InputError(
            f"{source}: profiles: they share one queue, so give them the same QueueSort plugin."
        )
    return profiles


def _load_plugins(section: ProfileConfig, extra: Sequence[Plugin], where: str) -> list[Plugin]:
    """Other plugins run after the cheap built-in rules, and before devices are chosen."""
    built_in: dict[str, Plugin] = {
        name: _configured(plugin(), PluginEntry(name=name), where)
        for name, plugin in _BUILT_IN.items()
    }
    added = [_configured(p, PluginEntry(name=type(p).__name__), where) for p in extra]
    for position, entry in enumerate(section.plugins):
        field = f"{where}.plugins[{position}]"
        if entry.wasm:
            if entry.enabled:
                added.append(_configured(load_guest(entry.wasm, entry.name), entry, field))
        elif not entry.enabled:
            _disable(built_in, entry.name, field)
        elif entry.name in built_in:
            _configured(built_in[entry.name], entry, field)
        else:
            try:
                plugin = load_extension(entry.name, Plugin, PLUGIN_GROUP)
            except InputError as error:
                known = "" if ":" in entry.name else f" Built in are: {', '.join(_BUILT_IN)}."
                raise InputError(f"{field}.name: {error}{known}") from error
            added.append(_configured(plugin, entry, field))
    early = [plugin for plugin in built_in.values() if type(plugin) in EARLY_PLUGINS]
    plugins = [*early, *added, *(plugin for plugin in built_in.values() if plugin not in early)]
    names = [plugin.name for plugin in plugins]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{where}.plugins: two plugins are called {name}. Rename one.")
    return plugins


def _disable(built_in: dict[str, Plugin], name: str, field: str) -> None:
    if _BUILT_IN.get(name) in ESSENTIAL_PLUGINS:
        raise InputError(
            f"{field}.enabled: without {name}, pods would be bound where they cannot run. "
            "Leave it enabled."
        )
    if built_in.pop(name, None) is None:
        raise InputError(
            f"{field}.name: no built-in plugin is called {name}. There are: {', '.join(_BUILT_IN)}."
        )


def _configured(plugin: Plugin, entry: PluginEntry, where: str) -> Plugin:
    plugin.name = getattr(plugin, "name", type(plugin).__name__)
    if entry.weight is not None:
        plugin.weight = entry.weight
    apply_settings(plugin, entry.settings, f"{where}.settings")
    return plugin


def _load_policies(
    config: SchedulerConfig, extra: Sequence[str | DevicePolicy], source: str
) -> list[DevicePolicy]:
    policies = []
    for position, entry in enumerate(config.policies):
        policies.append(load_extension(entry.name, DevicePolicy, POLICY_GROUP))
        apply_settings(policies[-1], entry.settings, f"{source}: policies[{position}].settings")
    configured = {entry.name for entry in config.policies}
    for given in dict.fromkeys(extra):
        if given not in configured:
            policy = (
                load_extension(given, DevicePolicy, POLICY_GROUP)
                if isinstance(given, str)
                else given
            )
            apply_settings(policy, None, f"--policy {given} has no entry under `policies`")
            policies.append(policy)
    for policy in policies:
        limit_hooks("policy", policy, config.hook_seconds)
    return policies
