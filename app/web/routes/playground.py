"""The playground, the page of the API's docs, and their files. Both use only the public API."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

# Named here because Windows' own table may call a script plain text, which a browser will not run as a module.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
    ".png": "image/png",
}
_FILES = {
    path.name: path for path in (Path(__file__).parents[1] / "playground").iterdir() if path.suffix in _MEDIA_TYPES
}
# The pages hold an API key, so they may load from and talk to this service only.
_POLICY = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"
# Swagger UI's icons are data URLs, and it writes styles into the page.
_DOCS_POLICY = f"{_POLICY}; img-src 'self' data:; style-src 'self' 'unsafe-inline'"


def _file(name: str, policy: str = _POLICY) -> FileResponse:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
    return FileResponse(_FILES[name], headers=headers, media_type=_MEDIA_TYPES[_FILES[name].suffix])


@router.get("/")
async def playground() -> FileResponse:
    return _file("index.html")


@router.get("/docs")
async def docs() -> FileResponse:
    return _file("docs.html", _DOCS_POLICY)


@router.get("/playground/{name}")
async def playground_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return _file(name)
