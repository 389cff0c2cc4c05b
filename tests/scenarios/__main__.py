from pathlib import Path

import click

from tests.scenarios import CASES, KINDS, Site


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=1, show_default=True, help="Settles the sites' make-up and the attacks' parameters.")
@click.option("--hours", type=click.FloatRange(0.1, 72), default=24, show_default=True, help="Length of normal.pcap.")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Only this kind of site. Repeatable.")
@click.option("--case", "cases", type=click.Choice(CASES), multiple=True, help="Only this case. Repeatable.")
def main(out, seed, hours, kinds, cases):
    """Write one folder of generated captures and truth files under OUT for each kind of site."""
    for kind in kinds or KINDS:
        Site(kind, seed).write_folder(out / kind, hours, cases or CASES)
        click.echo(f"Wrote {out / kind}", err=True)


if __name__ == "__main__":
    main()
