"""The languages that are hashed from their syntax: a table of what each type of node defines, and how it is spelled.

A grammar is loaded when it is first needed. Stored hashes depend on this table, so an entry may gain definitions, but
must not spell its code differently.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from keepfs.code.languages import definitions as find
from keepfs.code.languages import spelling as spell
from keepfs.code.languages.definitions import Rule, defines, groups, opens, searches, skips
from keepfs.code.languages.nodes import names
from keepfs.code.languages.spelling import Operators, Spelling, ranked
from keepfs.model.value import Value

if TYPE_CHECKING:
    from tree_sitter import Node

T = TypeVar("T")
OTHER = "*"
"""In a table, every type of node that it does not name."""


class Language(Value):
    grammar: str
    """The module and the function in it that give the grammar."""
    finds: Mapping[str, Rule]
    spells: Mapping[str, Spelling]
    operators: Operators | None = None
    """Without these, every pair of parentheses counts."""
    attribute: str = ""
    """The type of node of a decorator that stands beside its definition, not within it."""
    order_matters: bool = False
    """Whether definitions of one name mean something else in another order."""
    is_data: bool = False
    """Whether its symbols are keys, which are named in full."""
    is_strict: bool = False
    """Whether the grammar reads all valid code, and the table finds all definitions. An error in the tree is then one
    in the file, and a name that is not found is a mistake. Elsewhere either may come from a macro or a template."""
    unread: bytes = b""
    """A pattern whose groups would mislead the grammar, which is given spaces for them."""

    def parse(self, source: bytes) -> Node:
        import tree_sitter

        if spans := self.unread_in(source):
            blanked = bytearray(source)
            for start, end in spans:
                blanked[start:end] = b" " * (end - start)
            source = bytes(blanked)
        module, _, function = self.grammar.partition(".")
        grammar = tree_sitter.Language(getattr(import_module(f"tree_sitter_{module}"), function or "language")())
        return tree_sitter.Parser(grammar).parse(source).root_node

    def unread_in(self, source: bytes) -> list[tuple[int, int]]:
        return [found.span(found.lastindex or 0) for found in re.finditer(self.unread, source)] if self.unread else []


def _by_type(table: Mapping[str, T]) -> dict[str, T]:
    return {kind: rule for kinds, rule in table.items() for kind in kinds.split()}


_PYTHON = Language(
    grammar="python",
    finds=_by_type(
        {
            "decorated_definition": groups("definition"),
            "function_definition": defines(inside="body/*", local=True),
            "class_definition": defines(inside="body/*"),
            "assignment augmented_assignment type_alias_statement": defines(find.assigned),
            "ERROR block expression_statement if_statement elif_clause else_clause try_statement except_clause"
            " finally_clause with_statement for_statement while_statement match_statement case_clause": searches(),
            OTHER: skips,
        }
    ),
    spells=_by_type(
        {
            "string concatenated_string": spell.prefixed_string,
            "integer float": spell.number,
            "module block": spell.indented_block,
            "tuple tuple_pattern expression_list pattern_list expression_statement subscript"
            " type_parameter": spell.comma_makes_tuple,
            "with_clause import_from_statement future_import_statement": spell.optional_parentheses,
            "class_definition": spell.without_empty_bases,
            OTHER: spell.tokens,
        }
    ),
    operators=Operators(
        binding=ranked(
            "named_expression",
            "lambda conditional_expression",
            "or",
            "and",
            "not_operator",
            "comparison_operator",
            "|",
            "^",
            "&",
            "<< >>",
            "+ -",
            "* / // % @",
            "unary_operator",
            "**",
            "await",
            "attribute subscript call",
        ),
        right_associative=names("** lambda conditional_expression not_operator unary_operator"),
        exceptions=spell.tuples_and_chains,
    ),
    order_matters=True,
    is_strict=True,
)

_JAVASCRIPT = Language(
    grammar="javascript",
    finds=_by_type(
        {
            "export_statement ambient_declaration lexical_declaration variable_declaration": groups(find.undecorated),
            "function_declaration generator_function_declaration method_definition": defines(
                find.bound, find.bound_value, local=True
            ),
            "class_declaration abstract_class_declaration interface_declaration enum_declaration enum_assignment"
            " type_alias_declaration function_signature method_signature abstract_method_signature property_signature"
            " field_definition public_field_definition internal_module module pair variable_declarator"
            " assignment_expression": defines(find.bound, find.bound_value),
            "enum_body": find.each_of(find.bare_members, searches()),
            "function_expression arrow_function": find.nameless_function,
            "ERROR expression_statement statement_block class class_body interface_body object_type object"
            " if_statement else_clause try_statement parenthesized_expression call_expression arguments"
            " unary_expression as_expression satisfies_expression": searches(),
            OTHER: skips,
        }
    ),
    spells=_by_type(
        {
            "string": spell.string_or_key,
            "number": spell.number_of_one_type,
            "regex": spell.regex,
            "template_string template_literal_type": spell.template,
            "jsx_element": spell.jsx_element,
            "program statement_block class_body switch_case switch_default interface_body"
            " object_type": spell.statements,
            OTHER: spell.optional_semicolon,
        }
    ),
    operators=Operators(
        binding=ranked(
            "assignment_expression augmented_assignment_expression arrow_function yield_expression"
            " ternary_expression function_type constructor_type conditional_type",
            "|| ??",
            "&&",
            "| union_type",
            "^",
            "& intersection_type",
            "== != === !==",
            "< > <= >= in instanceof as_expression satisfies_expression",
            "<< >> >>>",
            "+ -",
            "* / %",
            "**",
            "unary_expression await_expression type_assertion index_type_query readonly_type",
            "update_expression",
            "member_expression subscript_expression call_expression new_expression non_null_expression array_type"
            " lookup_type",
        ),
        right_associative=names(
            "assignment_expression augmented_assignment_expression arrow_function yield_expression"
            " ternary_expression function_type constructor_type conditional_type"
            " ** unary_expression await_expression type_assertion index_type_query readonly_type"
        ),
        groups=names("parenthesized_expression parenthesized_type"),
        conditions=names("if_statement while_statement do_statement switch_statement with_statement"),
        exceptions=spell.objects_and_optional_chains,
    ),
    attribute="decorator",
    order_matters=True,
    is_strict=True,
)

_GO = Language(
    grammar="go",
    finds=_by_type(
        {
            "const_declaration": find.counted_constants,
            "var_declaration type_declaration": groups("*", shared=":var :type"),
            "method_declaration": defines(find.with_receiver),
            "function_declaration type_spec type_alias var_spec field_declaration method_elem": defines(inside="type"),
            "ERROR var_spec_list struct_type field_declaration_list interface_type": groups("*", shared=""),
            OTHER: skips,
        }
    ),
    spells=_by_type(
        {
            "interpreted_string_literal raw_string_literal rune_literal": spell.verbatim,
            "int_literal float_literal imaginary_literal": spell.number,
            "const_declaration var_declaration type_declaration source_file block statement_list field_declaration_list"
            " interface_type var_spec_list import_spec_list": spell.statements,
            "parameter_list": spell.lone_result,
            OTHER: spell.tokens,
        }
    ),
    operators=Operators(
        binding=ranked(
            "||",
            "&&",
            "== != < <= > >=",
            "+ - | ^",
            "* / % << >> & &^",
            "unary_expression",
            "selector_expression index_expression slice_expression call_expression type_assertion_expression",
        ),
        right_associative=names("unary_expression"),
    ),
    is_strict=True,
)

_RUST = Language(
    grammar="rust",
    finds=_by_type(
        {
            "function_item function_signature_item struct_item enum_item union_item trait_item type_item const_item"
            " static_item mod_item macro_definition associated_type field_declaration"
            " enum_variant": defines(inside="body/*"),
            "impl_item": opens(find.implemented_type, "body/*"),
            "foreign_mod_item ERROR": find.only_with("body", searches("body/*"), searches()),
            OTHER: skips,
        }
    ),
    spells=_by_type(
        {
            "string_literal": spell.continued_string,
            "raw_string_literal char_literal": spell.verbatim,
            "match_arm closure_expression": spell.optional_braces,
            "tuple_expression tuple_type tuple_pattern token_tree token_tree_pattern": spell.comma_may_make_tuple,
            "token_repetition token_repetition_pattern": spell.repetition,
            OTHER: spell.optional_marks,
        }
    ),
    operators=Operators(
        binding=ranked(
            "assignment_expression compound_assignment_expr closure_expression return_expression break_expression",
            "range_expression",
            "||",
            "&&",
            "== != < <= > >=",
            "|",
            "^",
            "&",
            "<< >>",
            "+ -",
            "* / %",
            "type_cast_expression",
            "unary_expression reference_expression",
            "field_expression call_expression index_expression try_expression await_expression",
        ),
        right_associative=names(
            "assignment_expression compound_assignment_expr closure_expression return_expression break_expression"
            " unary_expression reference_expression"
        ),
        exceptions=spell.called_fields_and_lets,
    ),
    attribute="attribute_item",
    is_strict=True,
)

_JAVA = Language(
    grammar="java",
    finds=_by_type(
        {
            "class_declaration interface_declaration enum_declaration annotation_type_declaration method_declaration"
            " constructor_declaration compact_constructor_declaration enum_constant annotation_type_element_declaration"
            " variable_declarator formal_parameter": defines(inside="body/*"),
            "record_declaration": defines(inside="parameters/* body/*"),
            "field_declaration constant_declaration": groups("declarator"),
            "enum_body_declarations ERROR": searches(),
            OTHER: skips,
        }
    ),
    spells=_by_type(
        {
            "string_literal": spell.string_or_text_block,
            "character_literal": spell.verbatim,
            "inferred_parameters": spell.lone_parameter,
            "modifiers": spell.sorted_words,
            "enum_body enum_body_declarations": spell.leaving_out(",", ";"),
            "binary_expression": spell.sum_of_strings,
            OTHER: spell.tokens,
        }
    ),
    operators=Operators(
        binding=ranked(
            "assignment_expression lambda_expression ternary_expression",
            "||",
            "&&",
            "|",
            "^",
            "&",
            "== !=",
            "< <= > >= instanceof_expression",
            "<< >> >>>",
            "+ -",
            "* / %",
            "unary_expression cast_expression",
            "update_expression",
            "field_access array_access method_invocation method_reference",
        ),
        right_associative=names(
            "assignment_expression lambda_expression ternary_expression unary_expression cast_expression"
        ),
        conditions=names("if_statement while_statement do_statement switch_expression synchronized_statement"),
    ),
    is_strict=True,
)

_CPP = Language(
    grammar="cpp",
    finds=_by_type(
        {
            "function_definition declaration field_declaration type_definition": find.each_of(
                defines(find.declared, find.nameless_type),
                find.only_with("type/name", searches("type"), find.only_with("declarator", skips, searches("type"))),
            ),
            "struct_specifier union_specifier class_specifier enum_specifier": find.only_with(
                "body", find.only_with("name", defines(find.without_arguments, "body"), searches("body"))
            ),
            "preproc_def preproc_function_def enumerator alias_declaration concept_definition": defines(),
            "namespace_definition": opens("name", "body"),
            "template_declaration": groups(find.last_child),
            "initializer_list expression_statement": skips,
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string_literal raw_string_literal char_literal": spell.verbatim,
            "preproc_arg": spell.macro_body,
            OTHER: spell.all_tokens,
        }
    ),
    # Macros where a name is expected: `class EXPORT Name {`, `void lock() ACQUIRE() {` and `int n GUARDED_BY(lock);`.
    unread=rb"\b(?:class|struct) +([A-Z][A-Z\d_]{2,}) +(?!final\b)\w+\s*(?:final\s*)?[:{]"
    rb"|\)(?: const| override)*\s+([A-Z]+_[A-Z\d_]+(?:\([^()]*\))?)(?= ?[{;])"
    rb"|[\w>*&] [*&]?[a-z]\w*\s+([A-Z]+_[A-Z\d_]+\([^()]*\));",
)

_CSHARP = Language(
    grammar="c_sharp",
    finds=_by_type(
        {
            "class_declaration struct_declaration interface_declaration enum_declaration": defines(inside="body"),
            "record_declaration": defines(inside=":parameter_list body"),
            "method_declaration constructor_declaration property_declaration event_declaration delegate_declaration"
            " enum_member_declaration variable_declarator parameter local_function_statement": defines(),
            "field_declaration event_field_declaration": groups(":variable_declaration"),
            "variable_declaration": groups(":variable_declarator"),
            "operator_declaration conversion_operator_declaration indexer_declaration destructor_declaration": skips,
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string_literal verbatim_string_literal character_literal interpolated_string_expression": spell.verbatim,
            "raw_string_literal": spell.indented_text,
            OTHER: spell.all_tokens,
        }
    ),
)

_RUBY = Language(
    grammar="ruby",
    finds=_by_type(
        {
            "class module": defines(inside="body"),
            "method singleton_method alias": defines(inside="body", local=True),
            "assignment operator_assignment": find.outside_functions(
                defines(find.not_local_variables, "right", then="heredoc_body")
            ),
            "call": find.called(
                "attr attr_reader attr_writer attr_accessor",
                "method",
                defines("arguments/:simple_symbol"),
                find.called(
                    "alias_method define_method scope task",
                    "method",
                    defines(find.first("arguments/:simple_symbol")),
                    searches(),
                ),
            ),
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string": spell.either_quote,
            "regex subshell delimited_symbol character": spell.verbatim,
            "heredoc_body": spell.indented_text,
            "program body_statement block_body then else begin ensure do parenthesized_statements": spell.statements,
            OTHER: spell.all_tokens,
        }
    ),
    order_matters=True,
)

_KOTLIN = Language(
    grammar="kotlin",
    finds=_by_type(
        {
            "class_declaration object_declaration": defines(inside=":primary_constructor :class_body :enum_class_body"),
            "function_declaration": defines(find.extension("name")),
            "property_declaration": defines(find.extension(":variable_declaration/:identifier")),
            "class_parameter": find.only_with(":val :var", defines(find.first(":identifier"))),
            "enum_entry": defines(find.first(":identifier"), ":class_body"),
            "type_alias": defines("type"),
            "secondary_constructor": defines(find.fixed("constructor")),
            "anonymous_initializer getter setter": skips,
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string_literal multiline_string_literal character_literal": spell.verbatim,
            "source_file block class_body": spell.statements,
            OTHER: spell.all_tokens,
        }
    ),
    # The line breaks and comments between a class's name and its constructor.
    unread=rb"\bclass \w+(?:<.*>)?(\n(?>\s|//.*+|/\*(?>(?s:.{0,2000}?)\*/))*+)(?:@?\w+ ){0,5}constructor\(",
)

_SWIFT = Language(
    grammar="swift",
    finds=_by_type(
        {
            "class_declaration protocol_declaration": find.only_with(
                ":extension",
                find.each_of(opens(find.without_arguments, "body"), defines(find.without_arguments)),
                defines(inside="body"),
            ),
            "function_declaration protocol_function_declaration": defines(find.first(":simple_identifier")),
            "property_declaration protocol_property_declaration": defines("name/bound_identifier"),
            "enum_entry": defines(":simple_identifier"),
            "typealias_declaration associatedtype_declaration": defines(find.first("name")),
            "init_declaration": defines(find.fixed("init")),
            "deinit_declaration": defines(find.fixed("deinit")),
            "subscript_declaration": defines(find.fixed("subscript")),
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "line_string_literal raw_string_literal regex_literal": spell.verbatim,
            "multi_line_string_literal": spell.indented_text,
            "source_file statements": spell.statements,
            OTHER: spell.all_tokens,
        }
    ),
)

_PHP = Language(
    grammar="php.language_php",
    finds=_by_type(
        {
            "class_declaration interface_declaration trait_declaration enum_declaration": defines(inside="body"),
            "function_definition enum_case": defines(),
            "method_declaration": find.each_of(defines(), searches("parameters/:property_promotion_parameter")),
            "const_declaration property_declaration": groups(":const_element :property_element"),
            "const_element": defines(find.first(":name")),
            "property_element property_promotion_parameter": defines("name/:name"),
            "function_call_expression": find.called("define", "function", defines(find.first("arguments/:argument"))),
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string encapsed_string": spell.either_quote,
            "heredoc nowdoc": spell.indented_text,
            "shell_command_expression": spell.verbatim,
            OTHER: spell.all_tokens,
        }
    ),
)

_SHELL = Language(
    grammar="bash",
    finds=_by_type(
        {
            "function_definition": defines(inside="body", local=True),
            "declaration_command": groups(":variable_assignment"),
            "variable_assignment": find.outside_functions(defines()),
            "command": skips,
            OTHER: searches(),
        }
    ),
    spells=_by_type(
        {
            "string raw_string ansi_c_string concatenation heredoc_body": spell.verbatim,
            "program compound_statement do_group subshell if_statement elif_clause else_clause for_statement"
            " while_statement case_item": spell.statements,
            OTHER: spell.all_tokens,
        }
    ),
    order_matters=True,
)

_JSON = Language(
    grammar="json",
    finds={"pair": defines("key", "value"), OTHER: searches()},
    spells={"string": spell.verbatim, "ERROR": spell.leaving_out(","), OTHER: spell.all_tokens},
    order_matters=True,
    is_data=True,
)

_YAML = _JSON.replace(
    grammar="yaml",
    finds=_by_type({"block_mapping_pair flow_pair": defines("key", "value"), OTHER: searches()}),
    spells=_by_type(
        {
            "string_scalar single_quote_scalar double_quote_scalar": spell.either_quote,
            "block_scalar": spell.indented_text,
            "block_mapping flow_mapping": spell.enclosed(b"{", b"}"),
            "block_sequence flow_sequence": spell.enclosed(b"[", b"]"),
            "block_sequence_item": spell.leaving_out("-"),
            OTHER: spell.all_tokens,
        }
    ),
)

_TOML = _JSON.replace(
    grammar="toml",
    finds=_by_type(
        {
            "pair table table_array_element": find.each_of(
                defines(find.key_and_its_tables), opens(find.whole_key, "*")
            ),
            OTHER: searches(),
        }
    ),
    spells={"string": spell.either_quote, "quoted_key": spell.either_quote, OTHER: spell.all_tokens},
)

_BY_NAME = _by_type(
    {
        ".py .pyi .pyw": _PYTHON,
        ".js .jsx .mjs .cjs": _JAVASCRIPT,
        ".ts .mts .cts": _JAVASCRIPT.replace(grammar="typescript.language_typescript"),
        ".tsx": _JAVASCRIPT.replace(grammar="typescript.language_tsx"),
        ".go": _GO,
        ".rs": _RUST,
        ".java": _JAVA,
        ".c": _CPP.replace(grammar="c"),
        ".h .cc .cpp .cxx .hh .hpp .hxx": _CPP,
        ".cs": _CSHARP,
        ".rb .rake .gemspec gemfile rakefile": _RUBY,
        ".kt .kts": _KOTLIN,
        ".swift": _SWIFT,
        ".php": _PHP,
        ".sh .bash .bashrc": _SHELL,
        ".json .jsonc": _JSON,
        ".yaml .yml": _YAML,
        ".toml": _TOML,
    }
)
_BY_INTERPRETER = {b"sh": _SHELL, b"bash": _SHELL, b"dash": _SHELL, b"ruby": _RUBY, b"python": _PYTHON}


def language_of(file_name: str, source: bytes = b"") -> Language | None:
    """The language by the file's suffix, or else by its name or its `#!` line."""
    name, suffix = os.path.splitext(os.path.basename(file_name).lower())
    if language := _BY_NAME.get(suffix or name):
        return language
    found = re.match(rb"#! ?\S*/(?:env +(?:-S +)?)?([a-z]+)", source[:200])
    return _BY_INTERPRETER.get(found[1]) if found else None


def is_supported(file_name: str) -> bool:
    return language_of(file_name) is not None
