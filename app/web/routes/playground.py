"""The playground's page and files. It uses only the public API."""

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
_HEADERS = {
    # The page holds an API key, so it may load from and talk to this service only.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def playground() -> FileResponse:
    return await playground_file("index.html")


@router.get("/playground/{name}")
async def playground_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_FILES[name].suffix])
