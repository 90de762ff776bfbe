"""Files reach a person as links in the reply."""

import io
import re
import zipfile

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sandloop.core.errors import UsageError
from sandloop.serve.chat.links import checked_address, with_links
from tests.scripted import bash
from tests.serve.talking import Chat, obedient

ADDRESS = "https://chat.example/sandloop"
BROWSER = {"sec-fetch-site": "cross-site", "host": "chat.example"}


async def follow(client, link):
    async with httpx2.AsyncClient() as browser:
        return await browser.get(link.replace(ADDRESS, str(client.base_url).removesuffix("/v1/")), headers=BROWSER)


def links_in(text):
    return re.findall(r"\]\((https://chat\.example\S+?)\)", text)


async def test_a_browser_gets_pictures_in_place_and_the_rest_as_downloads(serve, scripted, monkeypatch):
    monkeypatch.setenv("SANDLOOP_API_KEY", "none")
    model = scripted(bash("cd output; echo P > plot.png; echo '<b>' > 'a b.html'; echo Done. > answer.txt"), "Done.")
    client = await serve(model, {"links": ADDRESS})
    chat = await Chat(client).say("Go.")
    picture, page, again = links_in(chat.text)
    assert chat.text == f"Done.\n\n![plot.png]({picture})\n\n- [a b.html]({page})\n- [plot.png]({again})"
    shown, saved = await follow(client, picture), await follow(client, page)
    assert (shown.text, shown.headers["content-type"], shown.headers["content-disposition"][:6]) == (
        "P\n",
        "image/png",
        "inline",
    )
    assert (saved.text, saved.headers["content-disposition"][:10]) == ("<b>\n", "attachment")
    assert shown.headers["content-security-policy"].startswith("sandbox;")
    guessed = re.sub(r"[0-9a-f]{32}/", f"{'0' * 32}/", page)
    assert (await follow(client, guessed)).status_code == 404

    model.steps = [obedient]
    assert links_in((await chat.say("Nothing new.")).text) == []
    assert (await follow(client, links_in((await chat.say("Here is a b.html again.")).text)[0])).text == "<b>\n"


async def test_many_files_come_as_an_archive_too(serve, scripted):
    client = await serve(scripted(obedient), {"links": ADDRESS})
    found = links_in((await Chat(client).say("$ mkdir output/d; touch output/d/{1..30}")).text)
    archive = zipfile.ZipFile(io.BytesIO((await follow(client, found[-1])).content))
    assert (len(found), len(archive.namelist())) == (21, 30)


async def test_without_the_option_and_for_uploads_there_are_no_links(serve, scripted):
    client = await serve(scripted(obedient))
    reply = await client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": "$ date > output/a"}]
    )
    assert reply.choices[0].message.content == "[No output.]"
    assert (await follow(client, f"{ADDRESS}/files/{reply.files[0]['id']}/a")).status_code == 404
    client = await serve(scripted(), {"links": ADDRESS})
    upload = await client.files.create(file=("a", b"x"), purpose="user_data")
    assert (await follow(client, f"{ADDRESS}/files/{upload.id}/a")).status_code == 404


@pytest.mark.parametrize(
    "target", ["p.png", "./p.png", "output/p.png", "/testbed/output/p.png", "sandbox:/testbed/output/p.png"]
)
def test_the_models_own_link_is_made_to_work_and_its_picture_is_shown_once(target):
    text = with_links(f"![It]({target}) [Other](q.png)", {"p.png": "ID"}, "http://h", "/testbed/output")
    assert text == "![It](http://h/files/ID/p.png) [Other](q.png)\n\n- [p.png](http://h/files/ID/p.png)"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab_*[]()<>`\\&#!$~|:.", min_size=1), st.sampled_from(["Done.", "```\ncut off"]))
def test_any_name_is_the_text_of_exactly_one_link(name, text):
    last = [
        token for token in MarkdownIt().parse(with_links(text, {name: "ID"}, "http://h", "/out")) if token.children
    ][-1]
    assert [(token.type, token.content) for token in last.children] == [
        ("link_open", ""),
        ("text", name),
        ("link_close", ""),
    ]


def test_the_address_is_taken_as_people_write_it():
    assert {checked_address(f"http://h:8000{end}") for end in ("", "/", "/v1", "/v1/ ")} == {"http://h:8000"}
    for wrong in ("localhost:8000", "http://", "http://h:port", "http://h/?a", "ftp://h", ""):
        with pytest.raises(UsageError, match="as in http://localhost:8000"):
            checked_address(wrong)
