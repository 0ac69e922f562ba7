"""What version 0.1.0 rendered, in full and dropped in. Users keep such files while they upgrade the module.

The templates in `frozen/` are that output with placeholders for the ports and the module's path. Never change them: a
later version gets templates of its own.
"""

import json
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from .bootstrap import plugins
from .gateway import Gateway
from .system import ROOT, Json, read_yaml

KEYS = {"A_KEY": "the-key-of-a", "ADMIN_KEY": "the-admin-key"}


def fill(placement: str, config: Json, gateway: Gateway, module: Path) -> Json:
    """`config` must have the providers `a` and `b`. The rest of it goes in as a user's edit of the file would."""
    settings = dict(config)
    ports = {f"{name}_port": urlsplit(each["base_url"]).port for name, each in settings.pop("providers").items()}
    assert ports.keys() == {"a_port", "b_port"}, "the frozen files have the providers a and b"
    template = Template((ROOT / f"tests/e2e/frozen/{placement}.yaml.template").read_text())
    text = template.safe_substitute(ports, port=gateway.port, admin_port=gateway.admin_port, module=module)
    rendered: Json = read_yaml(text)
    [edge] = plugins(rendered, "edge")
    edge["configuration"]["value"] = json.dumps(json.loads(edge["configuration"]["value"]) | settings)
    return rendered
