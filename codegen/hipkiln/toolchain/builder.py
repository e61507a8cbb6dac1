"""Instances in, library out: render, compile in the private folder, publish."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hipkiln.errors import BuildError
from hipkiln.generate import render, tree
from hipkiln.generate.overlay import NO_OVERLAY, Overlay
from hipkiln.library.manifest import BuiltInstance, Manifest, StoredFile, host_platform
from hipkiln.library.version import __version__
from hipkiln.machine_code import gate
from hipkiln.matrix.tables import UNTUNED, Tuning
from hipkiln.ops.base import Instance
from hipkiln.toolchain import c_package, metadata, runner, sccache, second_try, steps
from hipkiln.toolchain.compilers import Choice, Compiler, Compilers, HostCompiler
from hipkiln.toolchain.hashes import hash_of
from hipkiln.toolchain.includes import Includes
from hipkiln.toolchain.object_cache import ObjectCache
from hipkiln.toolchain.publisher import HEADER, HEADER_SOURCE, Publisher, publishing
from hipkiln.toolchain.steps import Step


@dataclass(frozen=True)
class BuildResult:
    manifest: Manifest
    choices: dict[str, Choice]  # The compiler of each arch.
    compiled: list[str]  # The instances that were not up to date.
    warnings: dict[str, str]  # What a compiler printed, by the instance or file it warned of.
    # The instances that the bundled clang took over, with what was wrong with hipcc's code.
    taken_over: dict[str, str] = field(default_factory=dict)
    # The files of `--templates` that the library had before this build, and now lacks.
    overlay_gone: list[str] = field(default_factory=list)


def build(
    instances: Sequence[Instance],
    folder: Path,
    *,
    tuning: Tuning = UNTUNED,
    overlay: Overlay = NO_OVERLAY,
    origins: Mapping[str, str] | None = None,
    jobs: int | None = None,
    toolchain: str = "auto",
    compilers: Compilers | None = None,
    launcher: Sequence[str] = (),
    progress: runner.Progress | None = None,
    on_wait: Callable[[], None] | None = None,
) -> BuildResult:
    """Makes `folder` a library of these instances. If that fails, it stays the library it was.

    `origins` gives each instance's matrix line, for errors. `compilers` saves looking for them
    again. `on_wait` is called if another build holds the folder.
    """
    compilers = compilers or Compilers()
    arches = {instance.arch.name: instance.arch for instance in instances}
    choices = {name: compilers.choose(arch, toolchain) for name, arch in arches.items()}
    sources = _sources(instances, tuning, overlay)
    includes = Includes(sources)
    dispatcher_steps = _dispatcher_steps(sources, compilers.host)

    def step_of(instance: Instance, compiler: Compiler, may_refuse: bool = False) -> Step:
        source = render.instance_source(instance)
        inputs = [source, *includes.of(source)]
        return steps.kernel(instance, inputs, compiler, tuple(launcher), may_refuse)

    used = {i.name: choices[i.arch.name].compiler for i in instances}
    kernel_steps = {
        i.name: step_of(i, used[i.name], may_refuse=choices[i.arch.name].has_second)
        for i in instances
    }
    second_steps = {  # These run only for the instances that hipcc compiles badly.
        i: step_of(i, compilers.bundled) for i in instances if choices[i.arch.name].has_second
    }

    with publishing(folder, on_wait) as publisher:
        publisher.add_unhashed(HEADER, sources[HEADER_SOURCE].encode())
        work = publisher.private
        tree.sync(work, sources)
        first_steps = [*dispatcher_steps, *kernel_steps.values()]
        all_steps = [*first_steps, *second_steps.values()]
        if scripts := [step.sccache_script for step in all_steps if step.sccache_script]:
            sccache.prepare(tuple(launcher), scripts, work)
        run = partial(
            runner.run,
            folder=work,
            lock=publisher.lock,
            jobs=jobs,
            progress=progress,
            whole_build=all_steps,
        )
        objects = ObjectCache(dispatcher_steps, sources, work)
        objects.seed()
        report = run(first_steps)
        if not report.succeeded:
            raise _failure(report, origins or {}, used)
        objects.keep(report.printed)
        run_all = partial(run, keep_going=True)
        taken_over = second_try.take_over(kernel_steps, second_steps, run_all, work, report)
        if report.failed:
            raise _failure(report, origins or {}, used)
        for i in taken_over:
            kernel_steps[i.name], used[i.name] = second_steps[i], compilers.bundled
        source_root, stored_sources = _add_sources(publisher, sources)
        dispatcher = _add_dispatcher(publisher, (work / dispatcher_steps[-1].output).read_bytes())
        built = [_add_instance(publisher, i, kernel_steps[i.name], used[i.name]) for i in instances]
        manifest = Manifest(
            hipkiln_version=__version__,
            host_platform=host_platform(),
            dispatcher=dispatcher,
            source_root=source_root,
            sources=stored_sources,
            instances=built,
            c_package=c_package.add(publisher, sources[HEADER_SOURCE], dispatcher, built, overlay),
            overlay=sorted(overlay),
        )
        publisher.commit(manifest)
    earlier_overlay = publisher.previous.overlay if publisher.previous else []
    return BuildResult(
        manifest,
        choices,
        compiled=[name for name in kernel_steps if name in report.printed],
        warnings={name: text for name, text in report.printed.items() if "warning" in text},
        taken_over={instance.name: fault for instance, fault in taken_over.items()},
        overlay_gone=[path for path in earlier_overlay if path not in overlay],
    )


def build_dispatcher(
    instances: Sequence[Instance],
    folder: Path,
    tuning: Tuning = UNTUNED,
    *,
    ahead_of: Path | None = None,
) -> Path:
    """Compiles no kernel, only the shared library that plans for them, with hipkiln.h beside it.

    `ahead_of` is a library whose next build then has only its own rows left to compile.
    """
    sources = _sources(instances, tuning)
    with TemporaryDirectory() as temporary:
        content = compile_dispatcher(sources, ahead_of or Path(temporary))
    with publishing(folder) as publisher:
        publisher.add_unhashed(HEADER, sources[HEADER_SOURCE].encode())
        dispatcher = _add_dispatcher(publisher, content)
        publisher.publish()
    return folder / dispatcher.path


def compile_dispatcher(sources: Mapping[str, str], library: Path) -> bytes:
    """Works in the library's private folder, where it leaves the kernels, and publishes nothing."""
    all_steps = _dispatcher_steps(sources, Compilers().host)
    needed = {path: sources[path] for step in all_steps[:-1] for path in step.inputs}
    with publishing(library) as publisher:
        tree.sync(publisher.private, needed, keeps_others=True)
        objects = ObjectCache(all_steps, sources, publisher.private)
        objects.seed()
        report = runner.run(all_steps, publisher.private, publisher.lock, keeps_others=True)
        if not report.succeeded:
            raise _failure(report, {}, {})
        objects.keep(report.printed)
        return (publisher.private / all_steps[-1].output).read_bytes()


def _sources(
    instances: Sequence[Instance], tuning: Tuning, overlay: Overlay = NO_OVERLAY
) -> dict[str, str]:
    sources = render.shipped_sources() | render.render(instances, tuning, overlay)
    return dict(sorted(sources.items()))


def _dispatcher_steps(sources: Mapping[str, str], host: HostCompiler) -> list[Step]:
    includes = Includes(sources)
    files = [path for path in sources if path.startswith("dispatch/") and path.endswith(".c")]
    inputs_of_each = [[path, *includes.of(path)] for path in files]
    texts = [sources[path] for inputs in inputs_of_each for path in inputs]
    return steps.dispatcher(inputs_of_each, host, hash_of(texts))


def _failure(
    report: runner.Report, origins: Mapping[str, str], compilers: Mapping[str, Compiler]
) -> BuildError:
    """Names each step that failed. Instances often share an error, which is then shown once."""
    by_message: dict[str, list[str]] = {}
    for name in report.failed:
        origin = f" ({origins[name]})" if name in origins else ""
        compiler = f" with {compilers[name].name}" if name in compilers else ""
        message = report.printed[name].strip() or "the compiler ended without a message"
        by_message.setdefault(message, []).append(f"{name}{origin} failed to compile{compiler}:")
    lines = [line for message, titles in by_message.items() for line in (*titles, message)]
    return BuildError("\n".join(lines) or f"the build stopped: {report.ninja_printed.strip()}")


def _add_sources(
    publisher: Publisher, sources: Mapping[str, str]
) -> tuple[str, dict[str, StoredFile]]:
    root = f"sources/{hash_of(sources)}"
    return root, {
        path: publisher.add(f"{root}/{path}", text.encode()) for path, text in sources.items()
    }


def _add_dispatcher(publisher: Publisher, content: bytes) -> StoredFile:
    return publisher.add_hashed("libhipkiln", ".so", content)


def _add_instance(
    publisher: Publisher, instance: Instance, step: Step, compiler: Compiler
) -> BuiltInstance:
    output, listing_file, *reports = (
        publisher.private / path for path in (step.output, *step.by_products)
    )
    code_object, listing = output.read_bytes(), listing_file.read_bytes()
    if instance.arch.platform == "nvidia":
        listing = metadata.with_report(listing, reports[0].read_bytes())
    try:
        found = metadata.read(instance.arch, code_object, listing)
        if missing := [symbol for symbol in instance.kernels if symbol not in found]:
            raise BuildError(f"its code object has no kernel {missing[0]}")
    except BuildError as error:
        output.unlink()  # So that the next build compiles it again.
        raise BuildError(f"{instance.name}: {error}") from None
    kernels = [found[symbol] for symbol in instance.kernels]
    dynamic_lds_bytes = instance.lds_bytes if instance.arch.platform == "nvidia" else 0
    stem = f"kernels/{instance.name}"
    return BuiltInstance(
        name=instance.name,
        op=instance.op,
        arch=instance.arch.name,
        axes=instance.axes,
        kernels=list(instance.kernels),
        source=step.inputs[0],
        code_object=publisher.add_hashed(stem, output.suffix, code_object),
        listing=publisher.add_hashed(stem, listing_file.suffix, listing),
        compiler=compiler.name,
        vector_registers=max(kernel.vector_registers for kernel in kernels),
        scalar_registers=max(kernel.scalar_registers for kernel in kernels),
        lds_bytes=max(dynamic_lds_bytes, *(kernel.lds_bytes for kernel in kernels)),
        spills=max(kernel.spills for kernel in kernels),
        scratch_bytes=max(kernel.scratch_bytes for kernel in kernels),
        mends=gate.mends_in(listing.decode(errors="replace")),
    )
