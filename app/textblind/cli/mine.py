from pathlib import Path
from typing import Annotated

import typer

from textblind.cli import common


def mine(
    output: Annotated[Path, typer.Option(dir_okay=False, help="The circuit file to write.")],
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Clean photos. By default, generated scenes.")
    ] = None,
    model: common.Model = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same circuit.")] = None,
    samples: Annotated[int | None, typer.Option(help="How many images to mine on.")] = None,
    recipe: Annotated[str | None, typer.Option(help="'paper' for the recipe of Liu et al.")] = None,
    vocabulary: Annotated[Path | None, typer.Option(help="Words to write, one a line.")] = None,
    parameters: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other mining parameter. Repeatable.")
    ] = None,
) -> None:
    """Mine a circuit and write it to a file. Exits with 1 if it fails its self-check."""
    from textblind.errors import CircuitError, InvalidInput
    from textblind.inputs.folders import pictures_in
    from textblind.mining.recipe import Recipe
    from textblind.support.files import read_lines

    words = read_lines(vocabulary) if vocabulary else None
    if words == []:
        raise InvalidInput(f"{vocabulary} has no words. Write one a line.")
    fields = common.given({"seed": seed, "samples": samples, "recipe": recipe, "vocabulary": words})
    fields = dict(parameter.partition("=")[::2] for parameter in parameters or []) | fields
    Recipe.parse(fields)  # before the model's slow load
    common.check_writable(output)
    settings, photos = common.settings(model=model), pictures_in([images]) if images else None
    with common.progress("Mining") as report:
        from textblind.cli.model_kinds import kind_of

        kind = kind_of(settings.model)
        chosen, loaded = kind.recipe(fields), kind.load_model(settings.model, settings)
        circuit = kind.miner_type(loaded, chosen, photos, settings=settings, report=report).run()
    circuit.save(output)

    heads = ", ".join(f"{head.layer}.{head.head}" for head in circuit.heads) or "none"
    print(f"Wrote circuit {circuit.id} to {common.printable(output)}")
    print(f"Heads (layer.head): {heads}. Default defense: {circuit.default_defense}.")
    if skipped := circuit.parameters["skipped"]:
        print(f"Skipped {skipped} unreadable files.")
    check = circuit.self_check
    print(f"Checked on {check.images} held-out images, of which {check.with_writing} hold writing.")
    common.print_table(
        ["Defense", "Recovery", "Word wins", "Clean change", "With writing"],
        [
            [name, *("" if share is None else f"{share:.1%}" for _, share in row)]
            for name, row in check.defenses.items()
        ],
    )
    if circuit.failure:
        raise CircuitError(f"{circuit.failure} Try more samples, or photos like the ones that you serve.")
