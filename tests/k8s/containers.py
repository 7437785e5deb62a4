"""Resolves a container's command, environment and mounted files in the same way as a kubelet."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path

# The variables that services/Dockerfile sets.
IMAGE_ENVIRONMENT = {"TAUGRID_CACHE": "/data", "PYTHONUNBUFFERED": "1"}


class MissingSourceError(Exception):
    """A ConfigMap or Secret that the container requires does not exist."""


@dataclass
class ResolvedContainer:
    command: list[str]
    environment: dict[str, str]
    working_directory: Path


def expand(text, variables):
    """Expand `$(NAME)` references and `$$` escapes."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda match: variables.get(match[1], match[0]) if match[1] else "$", text
    )


def decode_secret_data(data):
    return {key: base64.b64decode(value) for key, value in data.items()}


async def _read_source_data(read_object, collection, reference):
    """Return the values of a ConfigMap or Secret as bytes."""
    manifest = await read_object(collection, reference["name"])
    if manifest is None and not reference.get("optional"):
        raise MissingSourceError(f'{collection} "{reference["name"]}" not found')
    data = (manifest or {}).get("data", {})
    if collection == "secrets":
        return decode_secret_data(data)
    return {key: text.encode() for key, text in data.items()}


async def _resolve_variables(pod, spec, read_object):
    variables = {}
    for source in spec.get("envFrom", []):
        collection, field = (
            ("secrets", "secretRef") if "secretRef" in source else ("configmaps", "configMapRef")
        )
        data = await _read_source_data(read_object, collection, source[field])
        variables |= {key: value.decode() for key, value in data.items()}
    for entry in spec.get("env", []):
        match entry:
            case {"valueFrom": {"secretKeyRef": reference}}:
                data = await _read_source_data(read_object, "secrets", reference)
                if reference["key"] in data or not reference.get("optional"):
                    variables[entry["name"]] = data[reference["key"]].decode()
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                field, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path).groups()
                variables[entry["name"]] = pod["metadata"][field][key]
            case _:
                variables[entry["name"]] = expand(entry["value"], variables)
    return variables


async def resolve_container(pod, spec, root, read_object, rewrite_addresses):
    """Prepare a container to run as a local process.

    Args:
        pod: The pod's manifest.
        spec: The container's entry in that manifest.
        root: The directory under which each mounted volume is written.
        read_object: An async function from a collection and a name to a manifest, or None.
        rewrite_addresses: Replaces the Service addresses in a string with loopback addresses.
    """
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    mounts = {mount["mountPath"]: mount["name"] for mount in spec.get("volumeMounts", [])}

    def translate_to_host(text):
        for mount_path, volume_name in mounts.items():
            if text == mount_path or text.startswith(f"{mount_path}/"):
                return str(root / volume_name) + text.removeprefix(mount_path)
        return rewrite_addresses(text)

    for volume_name in mounts.values():
        (root / volume_name).mkdir(parents=True, exist_ok=True)
        for source in volumes.get(volume_name, {}).get("projected", {}).get("sources", []):
            ((kind, reference),) = source.items()
            data = await _read_source_data(read_object, f"{kind.lower()}s", reference)
            for item in reference["items"]:
                path = root / volume_name / item["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(rewrite_addresses(data[item["key"]].decode()).encode())
    variables = await _resolve_variables(pod, spec, read_object)
    command = [expand(argument, variables) for argument in (*spec.get("command", []), *spec.get("args", []))]
    return ResolvedContainer(
        [translate_to_host(argument) for argument in command],
        {name: translate_to_host(value) for name, value in (IMAGE_ENVIRONMENT | variables).items()},
        Path(translate_to_host(spec["workingDir"])) if "workingDir" in spec else root,
    )
