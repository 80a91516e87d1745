"""The energy of a labeling that a user sends."""

from typing import Any

from app.operations.call import Call
from app.schemas.request import EnergyRequest
from app.translation.arrays import json_array, number
from app.translation.models import Translator
from solvers.model.members import member_energies, total_energy
from solvers.model.scale import energy_of


def energy_result(request: EnergyRequest, call: Call) -> dict[str, Any]:
    translator = Translator(call.payload.parts, call.settings, call.memory.reserve)
    named = translator.model(request.model)
    labeling = translator.labeling(named, request.labeling, "/labeling")
    if named.model.members is None:
        return {"energy": number(energy_of(named.model, labeling))}
    energies = member_energies(named.model, labeling)
    return {"energy": number(total_energy(named.model, labeling, energies)), "energies": json_array(energies)}
