"""What this plugin announces to the core."""

from svpen_core import Entry, hookimpl


@hookimpl
def svpen_models() -> list[Entry]:
    return [Entry("pde", "Integrate an equation in x and t", "svpen_pde._components.models:Pde")]


@hookimpl
def svpen_errors() -> list[Entry]:
    summary = "How far an output field is from obeying an equation"
    return [Entry("pde-residual", summary, "svpen_pde._components.models:PdeResidual")]


@hookimpl
def svpen_networks() -> list[Entry]:
    return [
        Entry("net-u", "CPINN's network for the field", "svpen_pde._neural.networks:NetU"),
        Entry("net-g", "CPINN's network for the source", "svpen_pde._neural.networks:NetG"),
        Entry(
            "net-u-rp", "CPINN's network on delayed readings", "svpen_pde._neural.networks:NetURP"
        ),
    ]


@hookimpl
def svpen_buffers() -> list[Entry]:
    summary = "The samples' own locations, then points spread evenly"
    return [Entry("collocation", summary, "svpen_pde._neural.networks:Collocation")]


@hookimpl
def svpen_examples() -> list[Entry]:
    return [Entry("heat", "A heated rod with a hidden source", "svpen_pde:examples/heat")]


@hookimpl
def svpen_commands() -> list[Entry]:
    return [Entry("pde", "Discover an equation, or predict a missing sensor", "svpen_pde._cli:app")]
