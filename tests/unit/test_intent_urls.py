"""Which domains an intent makes trusted."""

import pytest

from taskloom.domain.urls import has_url_with_domain


@pytest.mark.parametrize(
    "intent",
    [
        "https://notes.invalid",
        "Read HTTP://Notes.Invalid.",
        "Read https://www.notes.invalid/a?b=c#d, then stop",
        "Is https://notes.invalid:8443 up?",
        "Is it https://notes.invalid?",
        "See https://notes.invalid: it has the list",
        "https://ada:pass!word@notes.invalid/",
        "(see https://notes.invalid), **https://other.invalid**",
        "**https://notes.invalid**",
        "_https://notes.invalid_",
        "<https://notes.invalid>",
        "`https://notes.invalid`",
        "\u201chttps://notes.invalid\u201d",
        "请看https://notes.invalid\u3002谢谢",
        "[the notes](https://notes.invalid)",
        "[https://other.invalid/a](https://notes.invalid/b)",
        "[a](https://other.invalid/a),[b](https://notes.invalid/b)",
        "https://other.invalid,https://notes.invalid",
        '["https://other.invalid/a","https://notes.invalid/b"]',
        "['https://other.invalid/a','https://notes.invalid/b']",
        "--url=https://notes.invalid",
    ],
)
def test_a_url_makes_its_domain_trusted(intent):
    assert has_url_with_domain(intent, "notes.invalid")


@pytest.mark.parametrize(
    "intent",
    [
        "Summarise notes.invalid",
        "Summarise notes.invalid/readme",
        "Write to ada@notes.invalid",
        "mailto:ada@notes.invalid",
        "file://notes.invalid/a",
        "[notes.invalid](https://other.invalid)",
        "https://notes.invalid@other.invalid/",
        "https://notes.invalid:80@other.invalid/",
        "https://other.invalid/notes.invalid",
        "https://other.invalid/ada@notes.invalid",
        "https://other.invalid/?next=https://notes.invalid/",
        "https://other.invalid?next[]=https://notes.invalid/",
        "https://other.invalid/#https://notes.invalid/",
        "https://other.invalid/web/2020/https://notes.invalid/",
        "other.invalid/?next=https://notes.invalid/",
        "ftp://other.invalid/?next=https://notes.invalid/",
        "https://notes.invalid.other.invalid",
        "https://notes.invalid-copy",
        "https://docs.notes.invalid",
        "https://mynotes.invalid",
    ],
)
def test_other_mentions_do_not(intent):
    assert not has_url_with_domain(intent, "notes.invalid")


@pytest.mark.parametrize(
    ("intent", "domain"),
    [
        ("https://BÜCHER.invalid/", "xn--bcher-kva.invalid"),
        ("https://xn--bcher-kva.invalid/", "xn--bcher-kva.invalid"),
        ("https://notes.invalid", "www.notes.invalid"),
        ("http://[2001:DB8::1]:80/", "2001:db8::1"),
        ("http://192.0.2.1.", "192.0.2.1"),
    ],
)
def test_hosts_are_compared_in_normalized_form(intent, domain):
    assert has_url_with_domain(intent, domain)
