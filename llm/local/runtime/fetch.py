"""Usage: python -m runtime.fetch REPO REVISION FILE PART

Downloads a model from the Hugging Face hub, into the cache that other programs share. PART is
"configs", which is enough to judge the model by, or "all". Progress goes to standard error, and the
model's path to standard output.
"""

import re
import sys
import threading
import time
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import disable_progress_bars

SMALL = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
PROGRESS_SECONDS = 3


def pick_gguf(repo: str, names: list[str], wanted: str) -> list[str]:
    """Return the shards of the file that is named whole, or by its quantization."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.endswith(".gguf") and "mmproj" not in name:
            models.setdefault(SHARD.sub("", name), []).append(name)
    if not models:
        sys.exit(f"{repo} holds no language model: name one with a config.json, or a GGUF file")
    for ending in [wanted] if wanted else ["Q4_K_M", "Q8_0", ""]:
        ending = SHARD.sub("", ending).lower().removesuffix(".gguf") + ".gguf"
        found = [name for name in models if name.lower().endswith(ending)]
        if found and (len(found) == 1 or ending != ".gguf"):
            return models[min(found, key=len)]
    sys.exit(f"pick a file as {repo}:FILE, from {', '.join(list(models)[:20])}")


def pick_folder(names: list[str], part: str) -> list[str]:
    """Leave out the same weights in other formats, and a trainer's leftovers."""
    names = [name for name in names if "/" not in name]
    if part == "configs":
        return [name for name in names if name.endswith("config.json")]
    weights = [name for name in names if name.startswith(("model", "adapter_", "pytorch_model"))]
    safe = [name for name in weights if name.endswith(".safetensors")]
    pickled = [name for name in weights if name.endswith(".bin")]
    return [name for name in names if name.endswith(SMALL)] + (safe or pickled)


def lacks_shards(names: list[str]) -> bool:
    """A listing from the cache has only the files that came whole."""
    totals = [int(shard[1]) for name in names if (shard := re.search(r"-\d+-of-(\d+)\.", name))]
    return bool(totals) and len(totals) < totals[0]


def cache_of(repo: str) -> Path:
    return Path(HF_HUB_CACHE, "models--" + repo.replace("/", "--"))


def report(repo: str, total: int) -> None:
    blobs = cache_of(repo) / "blobs"
    while True:
        time.sleep(PROGRESS_SECONDS)
        try:
            size = sum(blob.stat().st_size for blob in blobs.glob("*"))
        except FileNotFoundError:  # One has just been renamed.
            continue
        share = f"{min(size, total) // 10**6} of {total // 10**6}" if total else size // 10**6
        print(f"Downloading {repo}: {share} MB", file=sys.stderr, flush=True)


def list_files(repo: str, revision: str | None) -> dict[str, int]:
    """Return each file's size, or 0. With no hub in reach, the cache may still have the model."""
    try:
        info = hub.model_info(repo, revision=revision, files_metadata=True)
        return {file.rfilename: file.size or 0 for file in info.siblings}
    except Exception as error:
        cached = cache_of(repo)
        ref = cached / "refs" / (revision or "main")
        if not ref.exists():
            reason = " ".join(str(error).split("\n")[0].split())[:200]
            sys.exit(
                f"{repo} is no file or folder here, and the hub does not give it ({reason}): "
                "check the name and the network, and set HF_TOKEN if it is private"
            )
        folder = cached / "snapshots" / ref.read_text().strip()
        return {str(file.relative_to(folder)): 0 for file in folder.rglob("*")}


def fetch(repo: str, revision: str | None, wanted: str, part: str) -> Path:
    sizes = list_files(repo, revision)
    is_folder = not wanted and bool({"config.json", "adapter_config.json"} & sizes.keys())
    # A repository of GGUF files may have a config.json too, but no weights to go with it.
    if is_folder and any(name.endswith(".gguf") for name in sizes):
        is_folder = any(name.endswith((".safetensors", ".bin")) for name in sizes)
    names = pick_folder(list(sizes), part) if is_folder else pick_gguf(repo, list(sizes), wanted)
    total = sum(sizes[name] for name in names)
    threading.Thread(target=report, args=(repo, total), daemon=True).start()
    try:
        folder = Path(hub.snapshot_download(repo, revision=revision, allow_patterns=names))
    except GatedRepoError:
        sys.exit(f"{repo} is gated: accept its terms on the hub, and set HF_TOKEN")
    if lacks_shards(names) and (part == "all" or not is_folder):
        sys.exit(f"{repo} is only partly here, and the hub is out of reach: try again later")
    return folder if is_folder else folder / names[0]


if __name__ == "__main__":
    disable_progress_bars()
    print(fetch(sys.argv[1], sys.argv[2] or None, sys.argv[3], sys.argv[4]))
