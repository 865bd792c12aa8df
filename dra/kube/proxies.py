"""Which proxy leads to the API server, by Go's rules, which differ from Python's.

It is looked up once: aiohttp would do it for every request, at three times the request's cost.
"""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL


def proxy_for(server: URL, proxy_url: str, environ: Mapping[str, str]) -> URL | None:
    """`proxy_url` is the kubeconfig's. Raises ValueError for a proxy that cannot be used."""
    if proxy_url:
        return _checked("proxy-url", proxy_url)
    name = f"{server.scheme.upper()}_PROXY"
    proxy = _variable(environ, name)
    rules = _variable(environ, "NO_PROXY").lower().split(",")
    if not proxy or is_loopback(server) or any(_exempts(rule.strip(), server) for rule in rules):
        return None
    return _checked(name, proxy if "://" in proxy else f"http://{proxy}")


def is_loopback(server: URL) -> bool:
    try:
        return ip_address(server.host or "").is_loopback
    except ValueError:
        return server.host == "localhost"


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.lower(), "")


def _exempts(rule: str, server: URL) -> bool:
    host = server.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(rule, strict=False)
    name = rule.removesuffix(f":{server.port}").strip("[]")
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return name in ("*", host) or (bool(name) and host.endswith(f".{name}"))


def _checked(source: str, proxy: str) -> URL:
    """Messages leave the value out, since it may hold a password."""
    try:
        url = URL(proxy)
    except ValueError:
        url = URL()
    if url.scheme.startswith("socks"):
        raise ValueError(f"{source} names a SOCKS proxy, which is not supported; use an HTTP proxy")
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"{source} is not a URL like http://HOST:PORT")
    return url
