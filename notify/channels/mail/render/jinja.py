"""This module sets up the Jinja environments for mail templates."""

import re
import traceback
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextvars import ContextVar
from textwrap import dedent
from types import CodeType
from typing import Any

from jinja2 import Environment, StrictUndefined, TemplateNotFound, TemplateSyntaxError, UndefinedError, nodes
from jinja2.bccache import Bucket, BytecodeCache
from jinja2.compiler import CodeGenerator, Frame
from jinja2.environment import Template, TemplateModule
from jinja2.filters import do_indent, do_reverse, do_urlencode, make_attrgetter
from jinja2.runtime import Context
from markupsafe import Markup, escape

from notify.channels.mail.render import fragments
from notify.channels.mail.render.compiled import UrlEncoded
from notify.channels.mail.render.fragments import COUNTER, Fragment, Markdown, filled, splice
from notify.channels.mail.render.loader import Assemble, TemplateFiles, gettext_functions, value_functions
from notify.channels.text import SLOT, Link
from notify.errors import RenderError
from notify.i18n.catalogs import Translator
from notify.i18n.locales import text_direction

MESSAGE_ARGUMENTS = {"_": [0], "gettext": [0], "ngettext": [0, 1], "pgettext": [1], "npgettext": [1, 2]}


class GuardedCode(CodeGenerator):
    """This code generator closes the ways in which Jinja itself takes a value for markup."""

    _writing_block = False

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        # _("text") is the author's own, and may hold markup. _(variable) stays a value.
        if isinstance(node.node, nodes.Name) and node.node.name in MESSAGE_ARGUMENTS:
            written = {place for place, argument in enumerate(node.args) if _is_written(argument)}
            if written.issuperset(MESSAGE_ARGUMENTS[node.node.name]):
                function = nodes.Getitem(
                    nodes.EnvironmentAttribute("trusted_gettext"), nodes.Const(node.node.name), "load"
                )
                node = nodes.Call(function, node.args, node.kwargs, node.dyn_args, node.dyn_kwargs, lineno=node.lineno)
                node.set_environment(self.environment)
        super().visit_Call(node, frame, forward_caller=forward_caller)

    def visit_AssignBlock(self, node: nodes.AssignBlock, frame: Frame) -> None:
        if node.filter is not None and frame.eval_ctx.autoescape:
            node.filter = nodes.Filter(node.filter, "escape", [], [], None, None, lineno=node.lineno)
            node.filter.set_environment(self.environment)
            self.pull_dependencies([node.filter])
        super().visit_AssignBlock(node, frame)

    # Jinja writes out the result of a call block, filter block or recursive loop as it is.
    def start_write(self, frame: Frame, node: nodes.Node | None = None) -> None:
        super().start_write(frame, node)
        self._writing_block = isinstance(node, nodes.CallBlock | nodes.FilterBlock | nodes.For)
        if self._writing_block:
            self.write("environment.block_result(")

    def end_write(self, frame: Frame) -> None:
        if self._writing_block:
            self.write(")")
        super().end_write(frame)


class FragmentCode(GuardedCode):
    """This makes a template yield `(source, value, value, …)` in place of strings, so the two never meet."""

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        # Outside its blocks, a template that extends another writes nothing.
        if frame.require_output_check:
            if self.has_known_extends:
                return
            self.writeline("if parent_template is None:")
            self.indent()
        source = "".join(child.data if isinstance(child, nodes.TemplateData) else SLOT for child in node.nodes)
        expressions = [child for child in node.nodes if not isinstance(child, nodes.TemplateData)]
        text, *following = source.split(SLOT)
        values = []
        self.start_write(frame, node)
        self.write("(")
        for child, after in zip(expressions, following, strict=True):
            # A counter that numbers a list goes into the source, where the turns of its loop already are.
            if _is_counter(child) and _AFTER_NUMBER.match(after) and not text.rpartition("\n")[2].strip(" \t>-*+"):
                self.write(f"{text + COUNTER!r} + '%d' % (")
                self.visit(child, frame)
                self.write(",) + ")
                text = after
            else:
                values.append(child)
                text += SLOT + after
        self.write(f"{text!r},")
        for child in values:
            self.writeline("(value if (value := ", child)
            self.visit(child, frame)
            self.write(").__class__ is str else environment.as_value(value)),")
        self.write(")")
        self.end_write(frame)
        if frame.require_output_check:
            self.outdent()

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("environment.join_values((")
        for child in node.nodes:
            self.visit(child, frame)
            self.write(", ")
        self.write("))")

    def visit_EvalContextModifier(self, node: nodes.EvalContextModifier, frame: Frame) -> None:
        """`{% autoescape %}` changes nothing: values are always escaped, and last."""


def _is_written(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def _is_counter(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Add | nodes.Sub):
        return _is_counter(node.left) or _is_counter(node.right)
    return isinstance(node, nodes.Getattr) and node.node == nodes.Name("loop", "load") and node.attr in _COUNTERS


_COUNTERS = ("index", "index0", "revindex", "revindex0")
_AFTER_NUMBER = re.compile(r"[.)][ \t]")
_LIVE = (Fragment, Link, Markdown)
_DICT_ATTRIBUTES = frozenset(dir(dict))
_brand: ContextVar[Mapping[str, object] | None] = ContextVar("notify_brand", default=None)


class _Template(Template):
    def _get_default_module(self, ctx: Context | None = None) -> TemplateModule:
        """A file that is imported or included without context has only the globals, which a tenant's brand replaces."""
        return self.make_module(dict(brand)) if (brand := _brand.get()) else super()._get_default_module(ctx)


class _CodeCache(BytecodeCache):
    """The code of a file is the same in every locale and app, so engines of one kind compile it once."""

    def __init__(self) -> None:
        self._latest: dict[tuple[object, ...], tuple[str, CodeType | None]] = {}

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        return f"{name}|{filename}"  # Jinja's own would raise for a path that is not UTF-8

    def load_bytecode(self, bucket: Bucket) -> None:
        checksum, code = self._latest.get(self._place_of(bucket), ("", None))
        bucket.code = code if checksum == bucket.checksum else None

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._latest[self._place_of(bucket)] = bucket.checksum, bucket.code

    def _place_of(self, bucket: Bucket) -> tuple[object, ...]:
        return type(bucket.environment), bucket.environment.autoescape, bucket.key


_code_cache = _CodeCache()


class _Engine(Environment):
    """An engine serves one locale, since Jinja keeps the result of an imported file, translations and all."""

    template_class = _Template

    def __init__(
        self, files: TemplateFiles, translator: Translator, shared: dict[str, Any], assemble: Assemble, **options: Any
    ) -> None:
        super().__init__(
            loader=files,
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            auto_reload=False,
            bytecode_cache=_code_cache,
            extensions=["jinja2.ext.i18n", "jinja2.ext.loopcontrols", "jinja2.ext.do"],
            **options,
        )
        self.files = files
        self.newstyle_gettext = True
        self.trusted_gettext = gettext_functions(translator, assemble)
        self.globals.update(shared, locale=translator.locale, direction=text_direction(translator.locale))
        self.globals.update(value_functions(translator, filled))
        self._roots: dict[str, Callable[[dict[str, Any]], Any]] = {}

    def run(self, name: str, values: dict[str, Any], brand: Mapping[str, object] | None = None) -> Any:
        if brand:
            token = _brand.set(brand)
            try:
                return self.run(name, {**brand, **values})
            finally:
                _brand.reset(token)
        try:
            if name not in self._roots:
                template = self.get_template(chosen := self.files.choose(name))
                if not self.files.read(chosen).strip():
                    raise RenderError("The file is empty.")
                self._roots[name] = template.render
            return self._roots[name](values)
        except TemplateSyntaxError as error:
            raise RenderError(f"{error.filename or error.name}, line {error.lineno}: {error.message}") from None
        except (UndefinedError, TemplateNotFound, RenderError) as error:
            raise RenderError(f"{_place(error, name)}: {str(error).rstrip('.')}.") from None
        except Exception as error:
            raise RenderError(f"{_place(error, name)}: {type(error).__name__}: {error}") from error

    def join_path(self, template: str, parent: str) -> str:
        return self.files.choose(template, parent)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        # Jinja's ChainMap is slow to copy, and is copied on every render.
        return {**self.globals, **(d or {})}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The same answer as Jinja's, without raising and catching an AttributeError for each key.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        try:
            return getattr(obj, attribute)
        except AttributeError:
            return super().getattr(obj, attribute)


class MarkdownEngine(_Engine):
    """`run` gives a `Fragment`, and so do macros, call blocks, set blocks and `_()`."""

    code_generator_class = FragmentCode

    def __init__(self, files: TemplateFiles, translator: Translator, shared: dict[str, Any]) -> None:
        super().__init__(files, translator, shared, splice)
        self.globals.update(button=fragments.button, panel=_panel, table=fragments.table)
        self.filters.update(dict.fromkeys(["safe", "e", "escape", "forceescape", "string"], self.as_value))
        self.filters.update(trim=_trim, indent=_indent, join=self._join, reverse=_reverse, urlencode=_urlencode)

    @staticmethod
    def concat(pieces: Iterable[Any]) -> Fragment:  # type: ignore[override]
        sources = []
        values: list[Any] = []
        for piece in pieces:
            if type(piece) is not tuple:
                raise RenderError(
                    "This construct cannot be used in a .md template, as it mixes values into the source."
                )
            sources.append(piece[0])
            values += piece[1:]
        return splice("".join(sources), values)

    @staticmethod
    def as_value(value: object) -> object:
        if isinstance(value, _LIVE):
            return value
        if type(value) is UrlEncoded:
            return Fragment(SLOT, (value,))
        # A subclass of str, such as Markup, becomes an ordinary one.
        return str.__str__(str(value))

    def block_result(self, value: object) -> tuple[str, object]:
        return SLOT, self.as_value(value)

    def join_values(self, values: Sequence[object]) -> object:
        parts: list[Any] = [self.as_value(value) for value in values]
        return "".join(parts) if all(type(part) is str for part in parts) else splice(SLOT * len(parts), parts)

    def _join(self, items: Iterable[object], d: object = "", attribute: str | int | None = None) -> object:
        if attribute is not None:
            items = map(make_attrgetter(self, attribute), items)
        return self.join_values([part for item in items for part in (d, item)][1:])


class StringEngine(_Engine):
    """This is ordinary Jinja. `show` turns a `Link` or a `Markdown` into HTML or text, whichever is being written."""

    code_generator_class = GuardedCode

    def __init__(
        self,
        files: TemplateFiles,
        translator: Translator,
        shared: dict[str, Any],
        *,
        html: bool,
        show: Callable[[Link | Markdown], str],
    ) -> None:
        def finalize(value: object) -> object:
            return show(value) if isinstance(value, Link | Markdown) else value

        def written(value: object) -> str:
            return escape(finalize(value)) if html else str(finalize(value))

        def assemble(source: str, values: list[Any]) -> str:
            text = filled(source, list(map(written, values)))
            return Markup(text) if html else text

        super().__init__(files, translator, shared, assemble, autoescape=html, finalize=finalize)
        self.block_result = written


def _place(error: Exception, name: str) -> str:
    """Return the template line at which `error` arose. Jinja writes those into the traceback."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if "__jinja_exception__" in frame.f_globals:
            return f"{frame.f_code.co_filename}, line {line}"
    return f"Template {name}"


def _panel(content: object = "", *, caller: Callable[[], Fragment] | None = None) -> Fragment:
    if caller:
        body = caller()
        content = Fragment(dedent(body.source), body.values)
    return fragments.panel(content)


def _trim(value: object, chars: str | None = None) -> object:
    if isinstance(value, Fragment) and chars is None:
        source, values = value.source.strip(), list(value.values)
        if source.startswith(SLOT):
            values[0] = values[0].lstrip()
        if source.endswith(SLOT):
            values[-1] = values[-1].rstrip()
        return Fragment(source, values)
    return str(value).strip(chars)


def _indent(value: object, width: int = 4, first: bool = False, blank: bool = False) -> object:
    if isinstance(value, Fragment):
        return Fragment(do_indent(value.source, int(width), first, blank), value.values)
    return do_indent(str(value), width, first, blank)


def _reverse(value: Any) -> object:
    return do_reverse(str(value) if isinstance(value, Fragment) else value)


def _urlencode(value: Any) -> str:
    return UrlEncoded(do_urlencode(str(value) if isinstance(value, Fragment) else value))
