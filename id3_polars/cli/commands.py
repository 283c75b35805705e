"""The commands. Each validates its outputs, calls the library, and writes the result."""

from typing import Any

import click

import id3_polars as id3
from id3_polars._core.errors import ID3Error, OptionError, import_extra
from id3_polars._core.options import Prune
from id3_polars._io import FileSource, Location
from id3_polars.cli.options import (
    LOCATION,
    TABLE_HELP,
    CommandGroup,
    by_option,
    class_weight_option,
    constraint_options,
    data_argument,
    json_option,
    layout_option,
    make_output_option,
    memory_limit_option,
    model_argument,
    model_output_options,
    optional_data_argument,
    positive_class_option,
    required_save_option,
    table_read_options,
    target_option,
    training_options,
    weight_options,
)
from id3_polars.cli.output import (
    format_tree_json,
    is_flat_format,
    print_table,
    print_text,
    validate_outputs,
    validate_table_extension,
    write_table,
    write_text,
)
from id3_polars.cli.reports import (
    list_evaluation_alarms,
    print_changes,
    print_report,
    validate_minimums,
)
lazy from id3_polars._rules.tables import Layout, convert_nested_to_long


@click.group(
    cls=CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="id3-polars")
def command_group() -> None:
    """Learn ID3 decision trees, and export them as rules.

    DATA is one or more Parquet, CSV, JSON, Arrow IPC or workbook files, a glob, a directory, or a
    Delta or Iceberg table. Any file may be a URL.
    """


@command_group.command()
@training_options
@model_output_options
@click.option("--max-leaves", type=int, help="The maximum number of rules.")
@class_weight_option
@constraint_options
@click.option(
    "--criterion",
    type=click.Choice(["gain", "gain_ratio"]),
    default="gain",
    show_default=True,
    help="The split criterion.",
)
@click.option("--max-depth", type=int, help="The maximum number of conditions in a rule.")
@click.option(
    "--min-samples-leaf", type=float, help="The minimum rows in a leaf; below 1, a proportion."
)
@click.option("--min-gain", type=float, default=0.0, help="The minimum gain of a split, in bits.")
@click.option("--prune", "prune", flag_value="c45", help="Prune as C4.5 does, not as by default.")
@click.option(
    "--no-prune", "prune", flag_value="none", help="Learn the whole tree of textbook ID3."
)
@click.option("--confidence", type=float, help="Prune at this confidence, not at 0.25.")
@click.option(
    "--group-values/--no-group-values",
    default=None,
    help="Whether a branch may hold several values.",
)
@data_argument
def fit(
    data: FileSource,
    save: Location | None,
    rules: Location | None,
    layout: Layout | None,
    prune: str | None,
    confidence: float | None,
    **options: Any,
) -> None:
    """Learn a tree from DATA and print it."""
    validate_outputs([save, rules], data.paths)
    layout = _resolve_layout(rules, layout)
    tree = id3.fit(data, prune=_resolve_prune(prune, confidence), **options)
    _write_model(tree, save, rules, layout)


@command_group.command()
@training_options
@make_output_option()
@data_argument
def rank(data: FileSource, output: Location | None, **options: Any) -> None:
    """Rank the features of DATA by information gain."""
    validate_outputs([output], data.paths)
    validate_table_extension(output)
    ranking = id3.rank_features(data, **options)
    if output:
        write_table(ranking, output)
    else:
        print_table(ranking.drop("separates"))


@command_group.command()
@training_options
@click.option("--value", metavar="CLASS", required=True, help="The class to look for.")
@click.option("--top", default=10, show_default=True, help="The maximum number of segments.")
@make_output_option()
@click.option("--layout", type=click.Choice(["long"]), help="One row per condition, for `import`.")
@data_argument
def segments(data: FileSource, output: Location | None, layout: str | None, **options: Any) -> None:
    """List the segments of DATA in which a class is most common."""
    validate_outputs([output], data.paths)
    is_flat = is_flat_format(output)
    table = id3.segments(data, **options)
    if layout:
        write_table(convert_nested_to_long(table), output)
    elif output:
        write_table((table.drop("conditions") if is_flat else table), output)
    elif table.height:
        print_table(table.drop("rule_id", "conditions", "prediction"))
    else:
        print_text("No segment is statistically significant.")


@command_group.command()
@model_argument
@model_output_options
@click.option("--max-rules", type=int, help="The maximum number of rules, including the last.")
@target_option
@weight_options
@memory_limit_option
@data_argument
def simplify(
    model: Location,
    data: FileSource,
    save: Location | None,
    rules: Location | None,
    layout: Layout | None,
    **options: Any,
) -> None:
    """Turn the tree in MODEL into fewer and shorter rules, and print them.

    DATA is usually the tree's training data.
    """
    validate_outputs([save, rules], [model, *data.paths])
    layout = _resolve_layout(rules, layout)
    tree = id3.load(model)
    if not isinstance(tree, id3.Tree):
        raise OptionError(f"{model} is a rule set already; simplify takes a tree")
    _write_model(tree.simplify(data, **options), save, rules, layout)


@command_group.command("import")
@click.argument("table", type=LOCATION)
@click.option("--like", type=LOCATION, required=True, help="The model that the table came from.")
@click.option("--target", "-t", metavar="COLUMN", help="With this, --like is data, not a model.")
@required_save_option
@table_read_options
def import_table(
    table: Location, like: Location, target: str | None, save: Location, **options: Any
) -> None:
    """Turn an edited rule TABLE into a model, and print it.

    TABLE is long or nested: write it with `export MODEL rules --layout long`.
    """
    validate_outputs([save], [table, like])
    schema = id3.load(like) if target is None else id3.scan(like).collect_schema()
    rules = id3.read_rules(table, schema, target=target, **options)
    rules.save(save)
    print_text(str(rules))


@command_group.command()
@model_argument
@make_output_option(f"{TABLE_HELP}  [default: CSV to standard output]")
@click.option("--prefix", default="", help="The prefix of the new column names.")
@data_argument
def predict(model: Location, data: FileSource, output: Location | None, prefix: str) -> None:
    """Add prediction, confidence and rule_id to each row of DATA."""
    validate_outputs([output], [model, *data.paths])
    tree = id3.load(model)
    write_table(tree.apply(data, prefix=prefix), output, data_paths=data.paths)


@command_group.command()
@model_argument
@positive_class_option
@by_option
@click.option("--check", is_flag=True, help="Exit with status 1 below either minimum.")
@click.option("--min-accuracy", type=float, help="With --check: the minimum accuracy, 0 to 1.")
@click.option("--min-auc", type=float, help="With --check: the minimum AUC, 0 to 1.")
@json_option
@click.option("--rules", type=LOCATION, help="Write each rule's support and accuracy as a table.")
@click.option("--gains", type=LOCATION, help="Write the gains table.")
@target_option
@weight_options
@data_argument
def evaluate(
    model: Location,
    data: FileSource,
    check: bool,
    min_accuracy: float | None,
    min_auc: float | None,
    as_json: bool,
    rules: Location | None,
    gains: Location | None,
    **options: Any,
) -> None:
    """Compare the predictions of MODEL with the classes in DATA."""
    validate_minimums({"--min-accuracy": min_accuracy, "--min-auc": min_auc}, check=check)
    validate_outputs([rules, gains], [model, *data.paths])
    validate_table_extension(rules)
    validate_table_extension(gains)
    report = id3.load(model).evaluate(data, **options)
    if gains:
        if report.gains is None:
            raise OptionError("--gains describes one class of several; name it in --positive-class")
        write_table(report.gains, gains)
    if rules:
        write_table(report.rules, rules)
    alarms = list_evaluation_alarms(report, min_accuracy, min_auc)
    print_report(report, alarms, as_json=as_json, check=check)


@command_group.command()
@model_argument
@click.argument(
    "format_name", type=click.Choice(["rules", "sql", "json", "html", "svg"], case_sensitive=False)
)
@make_output_option("The file to write.  [default: standard output]")
@layout_option
@click.option("--dialect", default="duckdb", show_default=True, help="sql: the engine.")
@click.option(
    "--column",
    metavar="NAME",
    default="prediction",
    help="sql: prediction, rule_id, confidence, probability, or a rule set's extra column.",
)
@click.option("--of", metavar="CLASS", help="sql: the class whose probability it gives.")
@click.option("--max-nodes", type=int, help="html and svg: the maximum number of nodes.")
@positive_class_option
@target_option
@weight_options
@optional_data_argument
def export(
    model: Location,
    format_name: str,
    data: FileSource,
    output: Location | None,
    layout: Layout | None,
    dialect: str,
    column: str,
    of: str | None,
    max_nodes: int | None,
    **report_options: str | None,
) -> None:
    """Write MODEL as a rule table, SQL, nested JSON, a web page or a picture.

    With DATA, html is a report on those rows. A rule set has only rules, sql and that report.
    """
    if data.paths and format_name != "html":
        raise OptionError(f"only html takes DATA; to write {format_name} to a file, use --output")
    validate_outputs([output], [model, *data.paths])
    loaded = id3.load(model)
    if format_name == "rules":
        write_table(loaded.rules(_resolve_layout(output, layout)), output)
    elif format_name == "sql":
        write_text(loaded.to_sql(dialect, output=column, of=of), output)
    elif isinstance(loaded, id3.Tree):
        write_text(
            _render_tree(loaded, format_name, max_nodes, data=data, **report_options), output
        )
    elif data.paths:
        write_text(loaded.to_html(data, **report_options), output)
    else:
        raise OptionError(
            f"{model} is a rule set, and only a tree has a picture or nested JSON; "
            "export it as rules or sql, or as html with DATA to report on"
        )


@command_group.command()
@model_argument
@required_save_option
@click.option("--add", is_flag=True, help="Add the rows to those that MODEL has counted.")
@click.option(
    "--batch-id", metavar="ID", help="Record DATA under this id, so that it is added once."
)
@target_option
@weight_options
@data_argument
def refresh(
    model: Location,
    data: FileSource,
    save: Location,
    add: bool,
    batch_id: str | None,
    **columns: str | None,
) -> None:
    """Count the rules of MODEL again on DATA, and print it. Every rule keeps its id."""
    validate_outputs([save], [model, *data.paths])
    refreshed = id3.load(model).refresh(data, add=add, batch_id=batch_id, **columns)
    refreshed.save(save)
    print_text(str(refreshed))


@command_group.command()
@model_argument
@click.option("--check", is_flag=True, help="Exit with status 1 past any limit.")
@click.option("--max-psi", type=float, help="The limit of PSI above chance.  [default: 0.25]")
@click.option(
    "--max-feature-psi",
    type=float,
    help="The limit of an input's PSI above chance.  [default: 0.1]",
)
@click.option(
    "--max-unseen",
    type=float,
    help="The maximum proportion of unseen values, and change in nulls.  [default: 0.05]",
)
@click.option("--all-features", is_flag=True, help="Also check the features that no rule reads.")
@json_option
@click.option("--rules", type=LOCATION, help="Write each rule's proportion of the rows as a table.")
@weight_options
@data_argument
def drift(
    model: Location,
    data: FileSource,
    check: bool,
    as_json: bool,
    rules: Location | None,
    weight: str | None,
    frequency: str | None,
    all_features: bool,
    **limits: float | None,
) -> None:
    """Compare DATA with the rows that MODEL learned from. No target is needed."""
    validate_outputs([rules], [model, *data.paths])
    validate_table_extension(rules)
    report = id3.load(model).drift(data, weight=weight, frequency=frequency)
    given_limits = {name: limit for name, limit in limits.items() if limit is not None}
    alarms = report.alarms(all_features=all_features, **given_limits)
    if rules:
        write_table(report.rules, rules)
    print_report(report, alarms, as_json=as_json, check=check)


@command_group.command()
@click.argument("old", type=LOCATION)
@click.argument("new", type=LOCATION)
@click.option("--check", is_flag=True, help="Exit with status 1 if any rule differs.")
@click.option("--tolerance", default=0.0, help="Ignore changes of confidence up to this.")
@click.option(
    "--on", metavar="DATA", type=LOCATION, help="Count the rows that each change affects."
)
@json_option
@make_output_option()
def diff(
    old: Location,
    new: Location,
    check: bool,
    tolerance: float,
    on: Location | None,
    as_json: bool,
    output: Location | None,
) -> None:
    """List the rules that differ between two models."""
    validate_outputs([output], [old, new, *([on] if on else [])])
    changes = id3.diff(id3.load(old), id3.load(new), tolerance=tolerance, on=on)
    if output:
        write_table(changes, output)
    print_changes(changes, as_json=as_json, with_table=not output, check=check)


def _resolve_prune(prune: str | None, confidence: float | None) -> Prune:
    if confidence is None:
        return "auto" if prune is None else prune == "c45"
    if prune == "none":
        raise OptionError("--confidence asks for pruning and --no-prune for none; give one")
    return confidence


def _resolve_layout(location: Location | None, layout: Layout | None) -> Layout:
    if not is_flat_format(location):
        return layout or "nested"
    if layout == "nested":
        raise OptionError(
            "CSV and workbooks cannot hold the nested layout; use --layout wide or long"
        )
    return layout or "wide"


def _write_model(
    model: id3.Tree | id3.RuleSet, save: Location | None, rules: Location | None, layout: Layout
) -> None:
    if save:
        model.save(save)
    if rules:
        write_table(model.rules(layout), rules)
    print_text(str(model))


def _render_tree(
    tree: id3.Tree,
    format_name: str,
    max_nodes: int | None,
    *,
    data: FileSource,
    **report_options: Any,
) -> str:
    if format_name == "json":
        return format_tree_json(tree.to_dict())
    size_option: dict[str, Any] = {} if max_nodes is None else {"max_nodes": max_nodes}
    if format_name == "html":
        return tree.to_html(data if data.paths else None, **report_options, **size_option)
    graph = tree.to_graphviz(**size_option)
    try:
        return str(graph.pipe(format="svg", encoding="utf-8"))
    except import_extra("graphviz", "graphviz").ExecutableNotFound:
        raise ID3Error("SVG needs the dot program; install Graphviz, or export html") from None
