"""Escape users' text for the XML formats."""

import re
from typing import Any

XML_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'

# Parsers normalize literal tabs and line breaks. XML 1.0 cannot represent the other control characters at all.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
_SPECIAL_PATTERN = re.compile('[&<>"\x00-\x1f\ufffe\uffff]')


def escape_xml(value: Any) -> str:
    """Return `value` as text for an element or a double-quoted attribute."""
    if not isinstance(value, str):
        return str(value)
    return _SPECIAL_PATTERN.sub(lambda match: _ENTITIES.get(match[0], "\N{REPLACEMENT CHARACTER}"), value)
