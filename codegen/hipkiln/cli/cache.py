"""`hipkiln cache`"""

import json

import click

from hipkiln.cli._options import json_option


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove every entry that no running process uses.")
@json_option
def command(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels.

    hipkiln makes anything in it again when it is needed. Once the cache outgrows its limit, the
    entries that were used least recently are removed. HIPKILN_CACHE_MB sets that limit.

    \b
    Example:
      hipkiln cache --clear
    """
    from hipkiln.library import cache
    from hipkiln.tools.formatting import aligned

    limit_bytes = cache.limit_bytes()
    if clear:
        cache.trim(0)
    sizes: dict[str, list[int]] = {kind: [] for kind in cache.KINDS}
    for entry in cache.entries():
        sizes[entry.path.parent.name].append(entry.size_bytes)
    total_bytes = sum(map(sum, sizes.values()))
    if as_json:
        kinds = {kind: {"entries": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
        report = {"folder": str(cache.root()), "bytes": total_bytes, "limit_bytes": limit_bytes}
        click.echo(json.dumps(report | {"kinds": kinds}, indent=2))
        return
    folder = click.format_filename(cache.root())
    click.echo(f"{folder} holds {total_bytes / 1e6:.1f} MB, of at most {limit_bytes // 10**6} MB.")
    if rows := [
        [kind, len(each), f"{sum(each) / 1e6:.1f}"] for kind, each in sizes.items() if each
    ]:
        click.echo("\n".join(aligned(["folder", "entries", "MB"], rows)))
        if clear:
            click.echo("These were kept, because running processes are using them.")
