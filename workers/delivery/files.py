"""Report files, kept in the database or in one of Django's storages."""

import secrets
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.http import FileResponse

from schedulers.conf import Setting
from schedulers.errors import NotFound
from workers.models import FileChunk, ReportBuild, ReportFile

#: By default the database: all machines share it, and unlike a host project's media it is never public.
STORAGE = Setting("ONBEAT_STORAGE", "")
CHUNK_BYTES = 512 * 1024

CONTENT_TYPES = {
    "csv": "text/csv",
    "json": "application/json",
    "pdf": "application/pdf",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def storage(file: ReportFile | None = None) -> Storage:
    """The one that holds the file, or that new files go to."""
    return storages[file.storage if file else STORAGE()]


def store(build: ReportBuild, name: str, source: Path) -> ReportFile:
    """The row comes first, so that a crash cannot leave a file that nothing will remove."""
    # Unguessable, in case the storage is public.
    path = f"onbeat/reports/{build.execution_id}-{secrets.token_hex(16)}/{name}"
    facts = {"name": name, "format": name.rpartition(".")[2], "size": source.stat().st_size}
    file = ReportFile.objects.create(build=build, storage=STORAGE(), path=path, **facts)
    with source.open("rb") as content:
        if file.storage:
            file.path = storage().save(path, File(content))
        else:
            for data in iter(partial(content.read, CHUNK_BYTES), b""):
                FileChunk.objects.create(file=file, data=data)
    if file.path != path:
        file.save(update_fields=["path"])
    return file


def exists(file: ReportFile) -> bool:
    return storage(file).exists(file.path) if file.storage else file.chunks.exists()


def open_file(file: ReportFile) -> IO[bytes]:
    if file.storage:
        try:
            return storage(file).open(file.path)
        except FileNotFoundError:
            raise NotFound(f"{file.name} is missing from the storage; do all machines share one?") from None
    # Copied out, so that a slow download holds no database connection.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    for pk in file.chunks.order_by("pk").values_list("pk", flat=True):
        copy.writelines(FileChunk.objects.filter(pk=pk).values_list("data", flat=True))
    if copy.tell() != file.size:
        copy.close()
        raise NotFound(f"{file.name} is no longer kept.")
    copy.seek(0)
    return copy


def read(file: ReportFile) -> bytes:
    with open_file(file) as content:
        return content.read()


def remove(file: ReportFile) -> None:
    """Delete the file's content. The caller deletes the row."""
    if not file.storage:
        for pk in file.chunks.values_list("pk", flat=True):
            FileChunk.objects.filter(pk=pk).delete()
        return
    holder = storage(file)
    holder.delete(file.path)
    if isinstance(holder, FileSystemStorage):
        with suppress(OSError):
            Path(holder.path(file.path)).parent.rmdir()


def response(content: IO[bytes], name: str, *, inline: bool = False) -> FileResponse:
    content_type = CONTENT_TYPES.get(name.rpartition(".")[2])
    headers = {"Cache-Control": "private, no-store", "X-Content-Type-Options": "nosniff", "X-Robots-Tag": "noindex"}
    return FileResponse(content, as_attachment=not inline, filename=name, content_type=content_type, headers=headers)
