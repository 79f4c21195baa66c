"""The local web server of the review page. It answers only this machine, and only at an address with its token."""

import json
import secrets
import socket
import tempfile
import webbrowser
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Body, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse

from ...core.installed import PACKAGE
from ...io.tables.reading import TABLE_SUFFIXES
from ...results.folder import ResultsFolder, beside
from ...results.record import Entry, file_key
from ...utils.errors import UserError
from ...utils.terminal import say
from ..reports.outputs import CONDITION_FILES
from .changes import Change
from .similar import Choice
from .uploads import LARGEST_UPLOAD, keep_image, safe_name
from .views import channel_names, folder_view, image_view
from .wording import in_page_words, invalid_request
from .work import Work, learned_models, page_settings
from .workspace import Workspace

HOST = "127.0.0.1"
LARGEST_REQUEST = 2_000_000
STATIC_FILES = {
    path.name: path
    for path in [*(PACKAGE / "apps/review/static").iterdir(), PACKAGE / "apps/reports/templates/viewer.js"]
}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows' own list can be wrong.
DOWNLOADS = ("report.html", "results.xlsx", "counts.csv", "objects.csv", "samples.csv", *CONDITION_FILES)
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
routes = APIRouter()


def _json(content: Any, status: int = 200) -> Response:
    """Unlike FastAPI's own, this takes file names that are not valid Unicode."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


def _work(request: Request, folder: str) -> Work:
    work = _workspace(request).work(folder)
    work.review.require_present()
    return work


Opened = Annotated[Work, Depends(_work)]
Slice = Annotated[int | None, Query(ge=0, alias="slice")]
Everything = Annotated[Workspace, Depends(_workspace)]


def _entry(work: Work, key: str) -> Entry:
    entry = next((entry for entry in list(work.review.current.stored.values()) if file_key(entry.key) == key), None)
    if entry is None:
        raise UserError("That image is not in this folder.")
    return entry


@routes.get("/api/workspace")
def describe_workspace(workspace: Everything) -> Response:
    """List the folders and the models.

    Args:
        workspace: the page's folders and models.

    Returns:
        JSON.
    """
    return _json(workspace.describe())


@routes.get("/api/{folder}")
def describe_folder(work: Opened, known: str = "") -> Response:
    """Say what is going on, and describe the folder unless the page has it as it stands.

    Args:
        work: the folder that the address names.
        known: the stamp of the description that the page has.

    Returns:
        JSON with a new stamp.
    """
    status, record = work.status(), work.review.current.record.path
    changed = [path.stat().st_mtime_ns for path in (record, work.review.current.journal.path) if path.exists()]
    stamp = f"{changed} {status['counting']} {status['learning'] is None}"
    folder = {} if stamp == known else {"folder": folder_view(work.review), "learned": learned_models(work.review.path)}
    return _json({"stamp": stamp, **status, "problems": list(map(in_page_words, status["problems"])), **folder})


@routes.get("/api/{folder}/images/{key}")
def describe_image(work: Opened, key: str, version: str = "", index: Slice = None) -> Response:
    """Describe an image's objects, with the outlines in one slice if it is a stack.

    Args:
        work: the folder that the address names.
        key: the image's key, as the page knows it.
        version: the version of the outlines that the page has already.
        index: a stack's slice.

    Returns:
        JSON, as :func:`image_view` makes it.
    """
    return _json(image_view(work.review, _entry(work, key).name, version, index))


@routes.get("/api/{folder}/images/{key}/channels")
def describe_channels(work: Opened, key: str) -> Response:
    """Name an image's channels, also if it has no result.

    Args:
        work: the folder that the address names.
        key: the image's key, as the page knows it.

    Returns:
        JSON.
    """
    return _json(channel_names(work.review, _entry(work, key)))


@routes.post("/api/{folder}/images/{key}/prepare")
def prepare_outlines(work: Opened, key: str) -> Response:
    """Start the model on an image that a person may soon click.

    Args:
        work: the folder that the address names.
        key: the image's key, as the page knows it.

    Returns:
        An empty object, without waiting for the model.
    """
    entry = _entry(work, key)
    vessel = next(iter(work.review.result(entry.name).layout.vessels), None)
    work.review.originals.prepare_outlines(entry, work.review.shared(), vessel)
    return _json({})


@routes.get("/api/{folder}/images/{key}/photo")
def photo(
    work: Opened,
    key: str,
    side: Annotated[int, Query(ge=1)],
    box: Annotated[list[int] | None, Query(min_length=4, max_length=4)] = None,
    channel: Annotated[int | None, Query(ge=1)] = None,
    index: Slice = None,
) -> Response:
    """Send a part of an image at up to its own resolution.

    Args:
        work: the folder that the address names.
        key: the image's key, as the page knows it.
        side: the most pixels that a side may have.
        box: left, top, right and bottom.
        channel: show this one alone, counted from 1.
        index: a stack's slice.

    Returns:
        A JPEG, or status 204 if the file is not at hand.
    """
    content = work.review.originals.jpeg(_entry(work, key), box, side, channel, index)
    return Response(content, 200 if content else 204, media_type="image/jpeg")


@routes.post("/api/{folder}/changes")
def change(work: Opened, change: Change, shown: str = "", version: str = "", index: Slice = None) -> Response:
    """Make a change, and describe the image that is in view.

    Args:
        work: the folder that the address names.
        change: the change, which names its image by key.
        shown: the key of the image in view, if any.
        version: the version of the outlines that the page has already.
        index: a stack's slice.

    Returns:
        JSON, as :func:`image_view` makes it.
    """
    work.review.apply(change.model_copy(update={"image": change.image and _entry(work, change.image).name}))
    work.export_soon()
    return describe_image(work, shown, version, index) if shown else _json({})


@routes.post("/api/{folder}/images/{key}/similar")
def find_similar(work: Opened, key: str, everywhere: Annotated[bool, Body(embed=True)]) -> Response:
    """Start to search for objects like those that a person added to an image or removed from it.

    Args:
        work: the folder that the address names.
        key: the image's key, as the page knows it.
        everywhere: whether to go on to all other images.

    Returns:
        JSON, as :meth:`Search.progress` makes it.
    """
    return _json(work.find_similar(_entry(work, key).name, everywhere).progress())


@routes.get("/api/{folder}/similar/{search}")
def describe_search(work: Opened, search: str, known: Annotated[int, Query(ge=0)] = 0) -> Response:
    """Say how far a search has come.

    Args:
        work: the folder that the address names.
        search: its key.
        known: how many images with offers the page knows of already.

    Returns:
        JSON, as :meth:`Search.progress` makes it.
    """
    progress = work.search(search).progress(known)
    return _json(progress | {"problems": list(map(in_page_words, progress["problems"]))})


@routes.delete("/api/{folder}/similar/{search}")
def stop_search(work: Opened, search: str) -> Response:
    """End a search after the image that it is at. Its offers can still be accepted.

    Args:
        work: the folder that the address names.
        search: its key.

    Returns:
        An empty object.
    """
    work.search(search).stop()
    return _json({})


@routes.get("/api/{folder}/similar/{search}/{key}")
def describe_offers(work: Opened, search: str, key: str) -> Response:
    """Describe the offers for one image.

    Args:
        work: the folder that the address names.
        search: the search's key.
        key: the image's key, as the page knows it.

    Returns:
        JSON, as :meth:`Search.view` makes it.
    """
    return _json(work.search(search).view(_entry(work, key).name))


@routes.post("/api/{folder}/similar/{search}")
def accept_offers(work: Opened, search: str, choice: Choice) -> Response:
    """Accept a search's offers in one step.

    Args:
        work: the folder that the address names.
        search: the search's key.
        choice: which offers, with the image in view named by its key.

    Returns:
        How many objects were added and removed, and in how many images.
    """
    made = work.search(search).accept(choice.model_copy(update={"image": _entry(work, choice.image).name}))
    work.export_soon()
    return _json(made)


@routes.put("/api/{folder}/uploads")
async def upload(
    request: Request, work: Opened, workspace: Everything, name: str, model: str, settings: str = "{}", drop: str = ""
) -> Response:
    """Take an image and count it, or take a sheet of samples. Files that were dropped together share ``drop``."""
    results, model = work.review.path, workspace.model(model)
    options = page_settings(settings)
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=results) as folder:
        received = Path(folder, safe_name(name))
        with received.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        try:
            kept = (
                None
                if received.suffix.lower() in TABLE_SUFFIXES
                else await run_in_threadpool(keep_image, received, results)
            )
            await run_in_threadpool(work.begin, model, options)
            if kept:
                said = await run_in_threadpool(work.add_image, kept, received.name, drop)
            else:
                said = await run_in_threadpool(work.add_sheet, received, drop)
        except UserError as error:
            raise UserError(str(error).replace(str(received), received.name)) from error
    return _json({"notices": said})


@routes.post("/api/{folder}/count")
def count_again(
    work: Opened, workspace: Everything, model: Annotated[str, Body()], settings: Annotated[str, Body()] = ""
) -> Response:
    """Count all images with another model, or with other settings.

    Args:
        work: the folder that the address names.
        workspace: the page's folders and models.
        model: one of the workspace's models.
        settings: the page's settings as JSON.

    Returns:
        An empty object, once the job is queued.
    """
    work.count_again(workspace.model(model), page_settings(settings) if settings else {})
    return _json({})


@routes.post("/api/{folder}/learning")
def learn(work: Opened, minutes: Annotated[float, Body(embed=True, gt=0, le=600)]) -> Response:
    """Start a fine-tuning.

    Args:
        work: the folder that the address names.
        minutes: the time that it may take.

    Returns:
        An empty object.
    """
    work.learn(minutes)
    return _json({})


@routes.delete("/api/{folder}/learning")
def stop_learning(work: Opened) -> Response:
    """End a fine-tuning.

    Args:
        work: the folder that the address names.

    Returns:
        An empty object.
    """
    work.stop_learning()
    return _json({})


@routes.get("/api/{folder}/files/{name}")
def download(work: Opened, name: str) -> Response:
    """Send one of the folder's files, up to date and as we wrote it.

    Args:
        work: the folder that the address names.
        name: one of ``DOWNLOADS``.

    Returns:
        The file as an attachment.
    """
    work.review.export()
    folder = ResultsFolder(work.review.path)
    folder.read_hashes()
    ours = next((each for each in (beside(name), name) if name in DOWNLOADS and folder.is_ours(each)), None)
    if ours is None:
        raise UserError(f"This folder has no {name} yet.")
    # Read at once, since Windows would not let the file be replaced while it is being sent.
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(
        (folder.path / ours).read_bytes(),
        headers=headers,
        media_type="image/png" if name.endswith(".png") else "application/octet-stream",
    )


@routes.get("/")
@routes.get("/{name}")
def static(name: str = "index.html") -> Response:
    """Send one of the page's own files.

    Args:
        name: one of ``STATIC_FILES``.

    Returns:
        The file, or status 404.
    """
    if name not in STATIC_FILES:
        return _json({"error": "There is no such file."}, 404)
    return FileResponse(STATIC_FILES[name], media_type=MEDIA_TYPES[STATIC_FILES[name].suffix])


def make_app(workspace: Workspace, token: str, port: int) -> FastAPI:
    """Build the web application.

    Args:
        workspace: the page's folders and models.
        token: the secret that every address starts with.
        port: the port that requests must name.

    Returns:
        The application.
    """
    app = FastAPI(openapi_url=None)
    app.state.workspace = workspace
    app.include_router(routes, prefix=f"/{token}")

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, token, port) or await answer(request)
        response.headers.update(HEADERS)
        return response

    for kind in (UserError, OSError):
        app.add_exception_handler(kind, lambda _, error: _json({"error": in_page_words(str(error))}, 400))
    app.add_exception_handler(MemoryError, lambda *_: _json({"error": "That needs more memory than is free."}, 400))

    @app.exception_handler(RequestValidationError)
    def describe(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _json({"error": invalid_request(first["loc"], first["msg"])}, 400)

    return app


def _refusal(request: Request, token: str, port: int) -> Response | None:
    """Another site's page can make a browser send requests here, but not with our token, host and origin."""
    host, given = request.headers.get("host"), request.scope["path"].lstrip("/").partition("/")[0]
    is_local = host in (f"{HOST}:{port}", f"localhost:{port}") and request.headers.get("origin") in (
        None,
        f"http://{host}",
    )
    if not is_local or not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return _json({"error": "Open the address that the command printed."}, 403)
    limit = LARGEST_UPLOAD if request.method == "PUT" else LARGEST_REQUEST
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > limit:
        return _json({"error": f"The page takes files of a stated size up to {limit / 1e6:g} MB."}, 413)
    return None


def make_server(workspace: Workspace, port: int = 0) -> tuple[uvicorn.Server, socket.socket, str]:
    """Listen on a port of this machine.

    Args:
        workspace: the page's folders and models.
        port: by default any that is free.

    Returns:
        The server, its socket and the page's address.

    Raises:
        UserError: if the port is in use.
    """
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UserError(f"The port {port} is in use or not allowed; choose another, or leave --port out.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    config = uvicorn.Config(make_app(workspace, token, port), log_level="warning", timeout_graceful_shutdown=3)
    return uvicorn.Server(config), listener, f"http://{HOST}:{port}/{token}/"


def serve(results: Path | None = None, port: int = 0, browser: bool = True, models: tuple[Path, ...] = ()) -> None:
    """Run the review page until Ctrl-C.

    Args:
        results: the results folder to open, if any.
        port: by default any that is free.
        browser: whether to open the page in a browser.
        models: runs to offer beside the shipped models.
    """
    workspace = Workspace(results, models)
    server, listener, address = make_server(workspace, port)
    say(f"The review page is at {address}\nEach change is saved at once. Press Ctrl-C here when you are done.")
    try:
        if browser:
            webbrowser.open(address)
        server.run([listener])
    except KeyboardInterrupt:
        pass
    finally:
        listener.close()
        workspace.close()
