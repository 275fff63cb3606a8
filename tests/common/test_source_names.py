"""Display names and redaction of URL credentials."""

import pytest

from roadseg.common.source_names import get_display_name, get_stem, redact_credentials


@pytest.mark.parametrize(
    ("source", "display_name", "stem"),
    [
        ("https://example.com/a/b%20c.tif?sig=x/y.z#top", "https://example.com/a/b%20c.tif", "b c"),
        ("https://me:word@example.com/b.tif", "https://example.com/b.tif", "b"),
        ("/vsicurl/https://example.com/b.tif?sig=x", "/vsicurl/https://example.com/b.tif", "b"),
        ("/vsicurl?use_head=no&url=https%3A%2F%2Fexample.com%2Fb.tif%3Fsig%3Dx", "https://example.com/b.tif", "b"),
        ("directory/what? #1 é.v2.TIF", "directory/what? #1 é.v2.TIF", "what? #1 é.v2"),
    ],
)
def test_names_exclude_url_credentials(source, display_name, stem):
    assert (get_display_name(source), get_stem(source)) == (display_name, stem)


@pytest.mark.parametrize("url", ["http://me:SECRET@host/a.tif", "http://host/a.tif?SECRET", "a.tif?sig=SECRET"])
def test_redact_credentials_preserves_other_text(url):
    assert redact_credentials(f"{url}, band 1 of why?.tif").endswith("a.tif, band 1 of why?.tif")
    assert "SECRET" not in redact_credentials(url)
