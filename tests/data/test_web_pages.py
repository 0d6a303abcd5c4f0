import pytest

from treeler_torch.data.web_pages import open_document, page_text
from treeler_torch.errors import InputError


def test_page_text_has_a_paragraph_for_each_block_element():
    html = """<title>Tab</title><style>p {}</style><nav><ul hidden><li>Home</ul></nav><h1>Deals</h1>
        <p>Ac<b>me</b>&nbsp;bought\n  AT&amp;T.<script>alert("no")</script><!-- no -->
        <span style="DISPLAY:none">no</span>
        <table><tr><td>one<td>two<br>three</table>"""
    assert page_text(html) == "Deals\n\nAcme bought AT&T.\n\none\n\ntwo\n\nthree"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("page.HTM", '<meta charset="windows-1252"><p>Nestlé paid €5.'.encode("cp1252")),
        ("page.html", "<p>Nestlé paid €5.".encode()),
        ("page.html", "<p>Nestlé paid €5.".encode("utf-16")),
        ("page.html", '<meta charset="iso-8859-1"><p>Nestlé paid €5.'.encode("cp1252")),
        ("page.html", '<meta charset="iso-8859-1"><p>Nest&shy;lé paid €5.'.encode()),
        (
            "page.mhtml",
            b'Content-Type: multipart/related; boundary="b"\n\n--b\nContent-Type: text/html\n'
            b"Content-Transfer-Encoding: quoted-printable\n\n<p id=3Da>Nestl=C3=A9 pa=\nid =E2=82=AC5.\n--b--\n",
        ),
        ("saved", '<!-- saved -->\n<!doctype html><meta charset="latin1"><p>Nestlé paid €5.'.encode()),
    ],
)
def test_page_is_detected_by_suffix_or_content(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert open_document(tmp_path / name) == "Nestlé paid €5."


def test_text_that_mentions_a_tag_stays_text(tmp_path):
    (tmp_path / "notes.txt").write_text("Use <html> and <b>.")
    assert open_document(tmp_path / "notes.txt").read_text() == "Use <html> and <b>."


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("app.html", b"<div id=app></div><script>draw()</script>", "the page has no text"),
        ("old.html", "<p>Nestlé paid.".encode("cp1252"), "not UTF-8 text, .* at 'Nestl"),
        ("deep.html", b"<div>" * 1_000_000, "nest over 10,000 deep"),
        ("news.jsonl", b'{"text": "Acme rose."}', "reads running text or a web page"),
    ],
    ids=["scripted", "undeclared", "deep", "data"],
)
def test_file_without_prose_is_rejected(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        open_document(tmp_path / name)


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('It cost $34<sup><a href="#n1">1</a></sup> then.', "It cost $34 then."),
        ('It cost $34<a href="page.html#n1"><sup>[1]</sup></a>.', "It cost $34."),
        ("It cost $34<sup>12</sup> on the 1<sup>st</sup>.", "It cost $34¹² on the 1st."),
        ("It cost $34<sup><b>2</b></sup>.", "It cost $34²."),
        ('Yes<b style="color:red; DISPLAY : none">no</b><i style="visibility: collapse">no</i>', "Yes"),
        ("<dialog>No</dialog><dialog open>Yes</dialog><datalist>No</datalist>", "Yes"),
    ],
)
def test_hidden_elements_and_footnote_markers_are_excluded(html, expected):
    assert page_text(html) == expected


@pytest.mark.parametrize(
    "tags", ["<center>", "<li><dd>", "<x-y>", "<b id=1></i>", "<div/>", "<span><div></span></div>", "<table><td>"]
)
def test_depth_limit_covers_every_element(tags):
    with pytest.raises(InputError, match="nest over 10,000 deep"):
        page_text(tags * 10_001)


@pytest.mark.parametrize(
    "tags", ["<p>a<br>", "<ul><li>a<li>b</ul>", "<svg><path/></svg>a", "<script>'<div>'</script>a", "<!--<div>-->a"]
)
def test_long_shallow_page_is_read(tags):
    assert page_text(tags * 10_001).startswith("a")


def test_mhtml_is_decoded_by_its_mime_charset(write_file):
    archive = "Content-Type: text/html; charset=koi8-r\n\n<p>Привет".encode("koi8-r")
    assert open_document(write_file("page.mht", archive)) == "Привет"
