"""Selecting the imagery asset of a STAC item."""

import json
import logging
import os
import posixpath
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urljoin, urlsplit

lazy import pystac

from roadseg.common.source_names import RASTER_SUFFIXES, get_display_name, get_file_name, get_local_path, is_remote
from roadseg.errors import InputError
from roadseg.geo.file_access import localize_input

if TYPE_CHECKING:
    from pystac import Asset

MAX_ITEM_BYTES = 16 << 20
_ITEM_URL_PATTERN = re.compile(r"/collections/[^/]+/items/[^/]+/?$")  # the endpoint of a STAC API
_NON_IMAGERY_ROLES = frozenset({"thumbnail", "overview", "metadata", "data-mask", "cloud", "cloud-shadow"})
_logger = logging.getLogger("roadseg")


def is_stac_item(value: object) -> bool:
    """Return True if `value` is a `pystac.Item`, or a path or URL that is named like a STAC item."""
    if not isinstance(value, (str, os.PathLike)):
        return isinstance(value, getattr(sys.modules.get("pystac"), "Item", ()))
    name = get_display_name(value).lower()
    if is_remote(value) and _ITEM_URL_PATTERN.search(name) and Path(name).suffix not in RASTER_SUFFIXES:
        return True
    return name.endswith((".json", ".geojson"))


def resolve_stac_asset(item_or_location: Any, asset_key: str | None = None) -> str:
    """Return the path or URL of an item's asset: `asset_key`, or else its visual asset or its only raster asset.

    Raise an InputError that lists the assets if the choice is ambiguous.
    """
    if isinstance(item_or_location, (str, os.PathLike)):
        location = os.fspath(item_or_location)
        name, assets = get_display_name(location), _read_assets(location)
    else:
        item = item_or_location
        name, assets, location = item.id, item.assets, item.get_self_href() or "item.json"
    asset_key = _select_asset(name, assets, asset_key)
    _logger.info("%s: reading the asset %r", name, asset_key)
    href = assets[asset_key].href
    if not isinstance(href, str):
        raise InputError(f"{name}: the href of asset {asset_key!r} is not a string; correct the item")
    resolved = _resolve_href(href, location)
    if is_remote(location) and not re.match(r"(https?|ftp|s3|gs|az)://|/vsi(s3|gs|az)/", resolved, re.IGNORECASE):
        raise InputError(f"{name}: is remote, but its asset {asset_key!r} is not; pass the asset's path directly")
    return resolved


def _read_assets(location: str) -> dict[str, Asset]:
    """Parse only the assets of an item, because pystac rejects a whole item for an invalid date or link."""
    name = get_display_name(location)
    with localize_input(location) as path:
        try:
            if path.stat().st_size > MAX_ITEM_BYTES:
                raise InputError(f"{name}: exceeds the STAC item limit of {MAX_ITEM_BYTES >> 20} MB; pass one item")
            document = json.loads(path.read_bytes())
            if document["type"] in ("Catalog", "Collection", "FeatureCollection"):
                raise InputError(f"{name}: is a {document['type']}; pass a single STAC item or a raster")
            return {key: pystac.Asset.from_dict(asset) for key, asset in document["assets"].items()}
        except OSError as error:
            raise InputError(f"{name}: cannot be read ({error.strerror}); check the path") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{name}: is not a STAC item with assets; pass an item or a raster") from error


def _select_asset(name: str, assets: dict[str, Asset], asset_key: str | None) -> str:
    raster_keys = [key for key, asset in assets.items() if _is_raster(asset)]
    if asset_key is None:
        visual_keys = [key for key in raster_keys if "visual" in _get_roles(assets[key])]
        data_keys = [
            key for key in raster_keys if key != "thumbnail" and not _get_roles(assets[key]) & _NON_IMAGERY_ROLES
        ]
        candidates = ["visual"] if "visual" in assets else visual_keys or data_keys
        if len(candidates) == 1:
            return candidates[0]
    elif asset_key in assets:
        return asset_key
    if not assets:
        raise InputError(f"{name}: has no assets; pass an item that has imagery")
    problem = "has no single visual asset" if asset_key is None else f"has no asset {asset_key!r}"
    raise InputError(f"{name}: {problem}; choose one of {', '.join(map(repr, raster_keys or assets))} with --asset")


def _get_roles(asset: Asset) -> set[str]:
    return set(map(str, asset.roles)) if isinstance(asset.roles, list) else set()


def _is_raster(asset: Asset) -> bool:
    suffix = Path(get_file_name(asset.href)).suffix.lower()
    return str(asset.media_type).startswith("image/") or suffix in RASTER_SUFFIXES


def _resolve_href(href: str, item_location: str) -> str:
    """Return `href` as an absolute path or URL. A relative one inherits the credentials in the URL of its item."""
    if re.match(r"[a-z0-9]+://|/vsi", href, re.IGNORECASE):
        return href
    if (item_path := get_local_path(item_location)) is not None:
        path = item_path.parent / href
        return str(path if path.exists() else item_path.parent / unquote(href))
    if not item_location.lower().startswith(("http", "/vsicurl/")):  # an object key, which has no query string
        prefix, separator, key = item_location.rpartition("://")
        return prefix + separator + posixpath.normpath(posixpath.join(posixpath.dirname(key), href))
    item_url = item_location.removeprefix("/vsicurl/")
    url, query = urljoin(item_url, href), urlsplit(item_url).query
    return f"{url}?{query}" if query and "?" not in url and not href.startswith("//") else url
