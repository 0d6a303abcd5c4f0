"""Extracting the prose of a saved web page. No linked resource is fetched, and no script is run."""

import codecs
import contextlib
import email
import re
from pathlib import Path
from typing import cast

from selectolax.lexbor import LexborHTMLParser, LexborNode

from treeler_torch.data.files import Source, get_format_suffix, open_decompressed
from treeler_torch.errors import InputError

MAX_PAGE_BYTES = 2**26
MAX_PAGE_DEPTH = 10_000  # the time to parse HTML is proportional to its size times its depth

_HTML_SUFFIXES, _MHTML_SUFFIXES = {".htm", ".html", ".xhtml"}, {".mht", ".mhtml"}
_DATA_SUFFIXES = {".conllu", ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv"}
_HTML_START = re.compile(
    r"(?:[\s\ufeff]|<\?xml[^>]*>|<!--.*?-->)*+<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE | re.DOTALL
)

_NON_PROSE_SELECTOR = """
    script, style, noscript, noembed, noframes, template, iframe, object, canvas, svg, math, audio, video, nav, select,
    datalist, button, textarea, rt, rp, dialog:not([open]), [hidden], [role=navigation], [role=doc-noteref],
    sup:has(a[href*="#"]), a[href*="#"] > sup"""
_HIDING_STYLE = re.compile(
    r"(?:^|;)\s*(?:display\s*:\s*none|(?:content-)?visibility\s*:\s*(?:hidden|collapse))", re.IGNORECASE
)
_BLOCK_SELECTOR = """
    address, article, aside, blockquote, br, caption, center, dd, details, dialog, div, dt, fieldset, figcaption,
    figure, footer, form, h1, h2, h3, h4, h5, h6, header, hr, li, main, ol, p, pre, section, summary, table, td, th,
    ul"""
_PARAGRAPH_SEPARATOR = "\u2029"
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
# As in a browser, Latin-1's control characters are Windows-1252's punctuation, and a soft hyphen is invisible.
_RENDERED_CHARACTERS = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)} | {0xAD: ""}

_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?P<raw>script|style|textarea|title)[\s>].*?(?:</(?P=raw)|\Z)"
    r"|<(?P<end>/?)(?P<name>[a-z][^\s/>]*+)(?P<attributes>[^>]*+)",
    re.IGNORECASE | re.DOTALL,
)
# Void elements, and those that can contain themselves only inside another element that is counted.
_NON_NESTING_TAGS = frozenset(
    """a area base body br caption col colgroup embed head hr html img input link meta option p param source tbody td
    tfoot th thead tr track wbr""".split()  # noqa: SIM905
)
_LIST_ITEM_TAGS = ("li", "dd", "dt")


def is_web_page(text: str) -> bool:
    """Return whether `text` starts as an HTML document does."""
    return _HTML_START.match(text) is not None


def page_text(html: str | bytes) -> str:
    """Return the page's prose, with a blank line after each paragraph, heading or cell.

    Bytes may declare their encoding. Raises `InputError` if elements nest deeper than `MAX_PAGE_DEPTH`.
    """
    _check_depth(html)
    body = LexborHTMLParser(html, encoding=isinstance(html, bytes)).body
    if body is None:  # a frameset
        return ""
    _remove_nodes(body.css(_NON_PROSE_SELECTOR))
    _remove_nodes([node for node in body.css("[style]") if _HIDING_STYLE.search(node.attributes["style"] or "")])
    for node in body.css("sup:not(sup sup)"):  # a footnote number or an exponent must not extend the number before it
        node.replace_with(node.text().translate(_SUPERSCRIPTS))
    for node in body.css(_BLOCK_SELECTOR):
        node.insert_before(_PARAGRAPH_SEPARATOR)
        node.insert_after(_PARAGRAPH_SEPARATOR)
    paragraphs = body.text().translate(_RENDERED_CHARACTERS).split(_PARAGRAPH_SEPARATOR)
    return "\n\n".join(filter(None, (" ".join(paragraph.split()) for paragraph in paragraphs)))


def open_document(path: Path) -> str | Source:
    """Return a web page's prose, or a text file to stream. A page is detected by its suffix or by its start."""
    suffix = get_format_suffix(path)
    if suffix in _DATA_SUFFIXES:
        raise InputError(f"{path}: extract reads running text or a web page; save the text alone, as a .txt file")
    if suffix in _HTML_SUFFIXES | _MHTML_SUFFIXES:
        with open_decompressed(path, str(path)) as file:
            html = file.read(MAX_PAGE_BYTES + 1)
    elif is_web_page((source := Source(path)).head):
        html = source.read_text().encode()
    else:
        return source
    try:
        if len(html) > MAX_PAGE_BYTES:
            raise InputError(f"a web page may have {MAX_PAGE_BYTES >> 20} MB at most")
        return _extract_prose(_unpack_mhtml(html) if suffix in _MHTML_SUFFIXES else html)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _remove_nodes(nodes: list[LexborNode]) -> None:
    """Remove nodes that are listed in document order. Descendants go first, since removal frees them."""
    for node in reversed(nodes):
        if node.tag != "body":
            node.decompose()


def _check_depth(html: str | bytes) -> None:
    """Raise if an upper estimate of the nesting depth, computed in linear time, exceeds `MAX_PAGE_DEPTH`."""
    if isinstance(html, bytes):
        is_utf16 = html.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        html = html.decode("utf-16" if is_utf16 else "latin-1", "replace")
    stack: list[str] = []
    foreign_depth = 0  # inside SVG and MathML, `<name/>` closes itself
    for match in _MARKUP.finditer(html):
        name = (match["name"] or "").lower()
        if not name or name in _NON_NESTING_TAGS:
            continue
        top = stack[-1] if stack else ""
        is_foreign = name in ("svg", "math")
        if match["end"]:
            if top in _LIST_ITEM_TAGS and stack[-2:-1] == [name]:
                del stack[-2:]
            elif top == name:
                stack.pop()
                foreign_depth -= is_foreign
        elif top in _LIST_ITEM_TAGS and name in _LIST_ITEM_TAGS and (top == "li") == (name == "li"):
            stack[-1] = name  # an item implies the end of the previous one
        elif not ((foreign_depth or is_foreign) and match["attributes"].endswith("/")):
            stack.append(name)
            foreign_depth += is_foreign
            if len(stack) > MAX_PAGE_DEPTH:
                raise InputError(f"the page's elements nest over {MAX_PAGE_DEPTH:,} deep")


def _unpack_mhtml(archive: bytes) -> bytes:
    """Return the first HTML part of an MHTML archive, converted to UTF-8 if its MIME header has a valid charset."""
    for part in email.message_from_bytes(archive).walk():
        if part.get_content_type() == "text/html":
            html = cast(bytes, part.get_payload(decode=True))
            with contextlib.suppress(LookupError, UnicodeError):
                return html.decode(part.get_content_charset("utf-8")).encode()
            return html
    return b""


def _extract_prose(html: bytes) -> str:
    """Return `page_text`, but raise if it is empty or has undecodable bytes."""
    page: str | bytes = html
    if not html.isascii():  # a page that was converted to UTF-8 keeps its old declaration
        with contextlib.suppress(UnicodeDecodeError):
            page = html.decode("utf-8-sig")
    if not (text := page_text(page)):
        raise InputError("the page has no text; if a script writes it, save the page from a browser")
    if page is html and not html.isascii() and (index := text.find("\N{REPLACEMENT CHARACTER}")) >= 0:
        context = text[max(0, index - 20) : index + 20]
        raise InputError(f"not UTF-8 text, nor in an encoding that it declares, at {context!r}; save it as UTF-8")
    return text
