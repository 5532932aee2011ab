"""A case's spectrum in the cells of a grid, straight from its component."""

import jax

from xsurvey.spectra.models.component import COMPONENTS, NORMS, Binding, TableRequest
from xsurvey.spectra.models.components import absorption, continuum, convolution, lines, tables  # noqa: F401
from xsurvey.store.provenance import InputFile


def component_of(case, folder):
    return COMPONENTS[case.xspec.lower()](*([InputFile.at(folder / case.table)] if case.table else []))


def shape_parameters(component):
    return [parameter for parameter in component.parameters if parameter.role not in NORMS]


def spectrum_of(case, grid, folder):
    """A function of the parameters' values."""
    component, bindings = component_of(case, folder), {}
    for parameter, value in zip(shape_parameters(component), case.values, strict=True):
        span = (*parameter.range, value) if case.is_free and parameter.is_fittable else (value,)
        bindings[parameter.name] = Binding(parameter.name, min(span), max(span), value)
    request = TableRequest(grid, bindings, case.abund, None, is_for_fits=True)
    own, cells = jax.device_put((component.tables(request), continuum.PowerLaw().tables(request)))
    return lambda *values: _spectrum(component, own, cells, case.photon_index, case.line, *values)


def _traced(component, own, cells, photon_index, line, *values):
    if component.is_additive:
        return component.flux(own, *values)
    source = continuum.PowerLaw().flux(cells, photon_index)
    if not component.is_convolution:
        return source * component.flux(own, *values)
    energy, sigma, norm = line
    return component.applied(own, source + norm * lines.Gaussian().flux(cells, energy, sigma), *values)


_spectrum = jax.jit(_traced, static_argnums=0)
