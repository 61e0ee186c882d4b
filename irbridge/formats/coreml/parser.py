"""Parses MIL text into the `Program` message that a package holds. Damaged text is read as far as it goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import values
from irbridge.formats.coreml.lexer import END, BrokenOffError, Tokens
from irbridge.formats.coreml.schema import OPSET_BY_NAME, Message, mil
from irbridge.formats.coreml.value_parser import ValueParser, starts_type

OPSET_ATTRIBUTE = "opset"
"""The attribute that holds the tag of an operation that is written `name<ios17>(...)`."""


class ParsedText(NamedTuple):
    program: Message
    defects: list[str]
    types_stripped: bool
    """If the types were stripped, tensor types are empty messages, and functions have the empty opset."""


def parse_text(text: str) -> ParsedText:
    return _Parser(Tokens(text)).parse()


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._values = tokens, ValueParser(tokens)
        self._program = mil.Program(version=1)
        self._depth = 0
        self._whole_functions: list[str] = []
        """The functions whose inputs were read to the end."""
        self._last_statement = ""

    def parse(self) -> ParsedText:
        defects = []
        try:
            self._read_program()
        except BrokenOffError as error:
            if not self._whole_functions:
                raise InvalidModelError(f"the text breaks off before its first function ({error})") from None
            for name in self._program.functions.keys() - self._whole_functions:
                del self._program.functions[name]
            where = self._last_statement or "outside any statement"
            defects.append(f"the text breaks off {where} ({self._tokens.place(len(self._tokens.items))})")
        if (stripped := self._values.first_stripped) is not None:
            cause = f"its types are stripped: each <...> is gone, from {self._tokens.place(stripped)} on"
            defects.insert(0, f"{cause}, as happens on a web page; get the original file")
        return ParsedText(self._program, defects, stripped is not None)

    def _read_program(self) -> None:
        tokens = self._tokens
        tokens.expect("program")
        tokens.expect("(")
        major, _, minor = tokens.peek().partition(".")
        if not major.isdigit() or not (minor or "0").isdigit():
            raise tokens.unexpected("the program's version")
        if major != "1":
            raise UnsupportedError(f"it is MIL text of version {quoted(tokens.peek())}, and irbridge reads version 1")
        tokens.at += 1
        tokens.expect(")")
        self._attributes(self._program)
        tokens.expect("{")
        while not tokens.accept("}"):
            self._function()
        if tokens.peek() != END:
            raise InvalidModelError(f"{tokens.place(tokens.at)}: the text goes on after the end of the program")

    def _function(self) -> None:
        tokens = self._tokens
        tokens.expect("func")
        if tokens.peek() in self._whole_functions:
            raise tokens.error(f"the function {quoted(tokens.peek())} is defined twice")
        name = tokens.name()
        function = self._program.functions[name]
        if tokens.peek() == "(":
            self._values.note_stripped()
        else:
            function.opset = self._opset()
        block = function.block_specializations[function.opset]
        self._declarations(function.inputs)
        self._attributes(function)
        self._whole_functions.append(name)
        self._body(block, self._outer_statement)
        tokens.expect(";")

    def _opset(self) -> str:
        self._tokens.expect("<")
        tag = self._tokens.name()
        self._tokens.expect(">")
        return OPSET_BY_NAME[tag].name if tag in OPSET_BY_NAME else tag

    def _declarations(self, named_types: Message) -> None:
        for _ in self._tokens.listed("(", ")"):
            self._declaration(named_types.add())

    def _declaration(self, named_type: Message) -> None:
        self._values.type(named_type.type)
        named_type.name = self._tokens.name()

    def _attributes(self, owner: Message) -> None:
        if self._tokens.peek() == "[":
            for _ in self._tokens.listed("[", "]"):
                self._values.value(self._new_entry(owner.attributes))

    def _new_entry(self, entries: Message) -> Message:
        """Reads `name =`."""
        tokens = self._tokens
        if (key := tokens.name()) in entries:
            raise tokens.error(f"{quoted(key)} is given twice", tokens.at - 1)
        tokens.expect("=")
        return entries[key]

    def _body(self, block: Message, statement: Callable[[Message], None]) -> None:
        tokens = self._tokens
        tokens.expect("{")
        while not tokens.accept("}"):
            statement(block)
        tokens.expect("->")
        block.outputs.extend([tokens.name() for _ in tokens.listed("(", ")")])

    def _outer_statement(self, block: Message) -> None:
        try:
            self._statement(block)
        except BrokenOffError:
            broken = block.operations.pop()
            named = f", {quoted(broken.outputs[0].name)}" if broken.outputs and broken.outputs[0].name else ""
            self._last_statement = f"in statement {len(block.operations) + 1}{named}"
            raise

    def _statement(self, block: Message) -> None:
        tokens, operation = self._tokens, block.operations.add()
        if starts_type(tokens.peek()) or tokens.peek(1) not in ("(", "<"):
            self._declaration(operation.outputs.add())
            while tokens.accept(","):
                self._declaration(operation.outputs.add())
            tokens.expect("=")
        operation.type = tokens.name()
        if tokens.peek() == "<":
            values.set_string(operation.attributes[OPSET_ATTRIBUTE], self._opset())
        for _ in tokens.listed("(", ")"):
            self._argument(self._new_entry(operation.inputs).arguments)
        self._attributes(operation)
        while tokens.peek() == "(":
            self._nested_block(operation.blocks.add())
        tokens.expect(";")

    def _argument(self, bindings: Message) -> None:
        tokens = self._tokens
        if tokens.peek() == "(":
            for _ in tokens.listed("(", ")"):
                self._argument(bindings)
            return
        token, following = tokens.peek(), tokens.peek(1)
        debris = self._values.first_stripped is not None and token in ("list", "dict", "tuple")
        if following in ("(", "<") or token.startswith("tensor<") or debris:
            self._values.value(bindings.add().value)
        else:
            bindings.add().name = tokens.name()

    def _nested_block(self, block: Message) -> None:
        self._depth += 1
        if self._depth > limits.MAX_NESTING:
            raise self._tokens.error(f"control flow is nested beyond the limit of {limits.MAX_NESTING}")
        self._declarations(block.inputs)
        self._attributes(block)
        self._body(block, self._statement)
        self._depth -= 1
