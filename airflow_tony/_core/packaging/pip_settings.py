"""A company's package index is usually named for pip alone, and uv reads none of pip's settings."""

import configparser
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}
_NAMES_AN_INDEX = re.compile(rb"^(\xef\xbb\xbf)?\s*(-i\s|(--)?index-url\b|default\s*=\s*true)", re.MULTILINE)


def uv_variables(sources: Iterable[Path]) -> dict[str, str]:
    """No index if the job's `sources` or uv's own settings name one, since a variable would override that."""
    own = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    variables = _from_pip(own)
    files = [*sources, Path(os.path.expanduser(own), "uv/uv.toml"), Path("/etc/uv/uv.toml")]
    texts = (file.read_bytes() for file in files if file.suffix not in (".whl", ".gz") and os.path.isfile(file))
    if os.environ.get("UV_INDEX_URL") or any(map(_NAMES_AN_INDEX.search, texts)):
        variables.pop("UV_DEFAULT_INDEX", None)
    return variables


def _from_pip(own: str) -> dict[str, str]:
    """A later file overrides an earlier one, and pip's variables override them all."""
    files = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        "~/.pip/pip.conf",
        f"{own}/pip/pip.conf",
        f"{sys.prefix}/pip.conf",
    ]
    named, parser = os.environ.get("PIP_CONFIG_FILE", ""), configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):  # pip itself says what is wrong
        parser.read([] if named == os.devnull else map(os.path.expanduser, [*files, named]))
    sections = [parser[name] for name in ("global", "install") if name in parser]
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    return {
        variable: " ".join(value.split())
        for key, variable in _UV_VARIABLES.items()
        if (value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or settings.get(key))
    }
