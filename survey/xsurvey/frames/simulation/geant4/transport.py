"""One Geant4 run. Geant4 starts only once in a process, and aborts it on error, so this is a program of its own.

Standard input gives the mass model, the number of protons, the seed and the output path, as JSON.
"""

import json
import sys
from array import array
from typing import Any

import geant4_pybind as g4
import numpy as np

from xsurvey.frames.simulation.geant4.mass_model import SKIN_MM, Box, MassModel
from xsurvey.frames.simulation.geant4.protons import draw_protons, enclosing_sphere, pixel_deposits

RANGE_CUTS_UM = {"fine": 1, "medium": 20, "coarse": 1000}


class Recorder(g4.G4VSensitiveDetector):
    def __init__(self, gun: "Gun") -> None:
        super().__init__("sensor")
        self.gun, self.steps = gun, array("d")

    def ProcessHits(self, step: Any, history: Any) -> bool:
        if energy := step.GetTotalEnergyDeposit():
            end = step.GetPostStepPoint().GetPosition()
            # A neutral particle leaves its energy where its step ends.
            start = step.GetPreStepPoint().GetPosition() if step.GetPreStepPoint().GetCharge() else end
            self.steps.extend((self.gun.fired, start.x, start.y, end.x, end.y, energy / g4.keV))
        return True


class Gun(g4.G4VUserPrimaryGeneratorAction):
    def __init__(self, protons: np.ndarray) -> None:
        super().__init__()
        self.protons, self.fired = protons, -1
        self.gun = g4.G4ParticleGun(1)
        self.gun.SetParticleDefinition(g4.G4Proton.Definition())

    def GeneratePrimaries(self, event: Any) -> None:
        self.fired += 1
        x, y, z, u, v, w, energy_gev = self.protons[self.fired].tolist()
        self.gun.SetParticlePosition(g4.G4ThreeVector(x, y, z))
        self.gun.SetParticleMomentumDirection(g4.G4ThreeVector(u, v, w))
        self.gun.SetParticleEnergy(energy_gev * g4.GeV)
        self.gun.GeneratePrimaryVertex(event)


class Instrument(g4.G4VUserDetectorConstruction):
    def __init__(self, boxes: list[Box]) -> None:
        super().__init__()
        self.boxes = boxes
        self.regions: dict[str, Any] = {}
        self.recorder: Recorder

    def Construct(self) -> Any:
        centre, radius = enclosing_sphere(self.boxes)
        world = _volume("world", "Galactic", np.abs(centre) + 1.01 * radius)
        volumes = [self._place(box, world) for box in self.boxes]
        self.sensor = volumes[0]
        return g4.G4PVPlacement(None, g4.G4ThreeVector(), world, "world", None, False, 0)

    def ConstructSDandField(self) -> None:
        self.sensor.SetSensitiveDetector(self.recorder)

    def _place(self, box: Box, world: Any) -> Any:
        half, centre = np.subtract(box.high, box.low) / 2, np.add(box.high, box.low) / 2
        volume = _volume(box.name, box.material, half)
        g4.G4PVPlacement(None, g4.G4ThreeVector(*centre), volume, box.name, world, False, 0)
        self._assign(volume, box.detail)
        if box.skinned and half.min() > 2 * SKIN_MM:
            core = _volume(box.name, box.material, half - SKIN_MM)
            g4.G4PVPlacement(None, g4.G4ThreeVector(), core, box.name, volume, False, 0)
            self._assign(core, "medium")
        return volume

    def _assign(self, volume: Any, detail: str) -> None:
        if detail not in self.regions:
            self.regions[detail] = g4.G4Region(detail)
        self.regions[detail].AddRootLogicalVolume(volume)


def _material(name: str) -> Any:
    known = {str(known).lower(): known for known in g4.G4NistManager.Instance().GetNistMaterialNames()}
    if (nist := known.get("g4_" + name.lower().removeprefix("g4_"))) is None:
        sys.exit(f"it has no material {name!r}, only NIST ones such as Al, Mo or KAPTON")
    return g4.G4NistManager.Instance().FindOrBuildMaterial(nist)


def _volume(name: str, material: str, half: np.ndarray) -> Any:
    return g4.G4LogicalVolume(g4.G4Box(name, *half), _material(material), name)


def _apply(*commands: str) -> None:
    for command in commands:
        if g4.G4UImanager.GetUIpointer().ApplyCommand(command):
            sys.exit(f"it refused {command}")


def simulate(model: MassModel, count: int, seed: list[int]) -> dict[str, np.ndarray]:
    random, boxes = np.random.default_rng(seed), model.boxes()
    for box in boxes:
        _material(box.material)
    g4.G4Random.setTheSeed(int(random.integers(1, 2**31)))
    manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
    instrument = Instrument(boxes)
    manager.SetUserInitialization(instrument)
    manager.SetUserInitialization(g4.FTFP_BERT())
    gun = Gun(draw_protons(model, count, random))
    recorder = instrument.recorder = Recorder(gun)
    manager.SetUserAction(gun)
    # The precise low-energy models are slow, and matter only where soft secondaries can reach the sensor.
    _apply(
        "/process/em/AddEmRegion fine G4EmStandard_opt4",
        "/process/em/fluo true",
        "/process/em/lowestElectronEnergy 250 eV",
        "/process/em/applyCuts true",
        "/cuts/setLowEdge 250 eV",
    )
    manager.Initialize()
    _apply(*(f"/run/setCutForRegion {detail} {RANGE_CUTS_UM[detail]} um" for detail in instrument.regions))
    manager.BeamOn(count)
    return pixel_deposits(np.array(recorder.steps).reshape(-1, 6), model.sensor)


if __name__ == "__main__":
    order = json.load(sys.stdin)
    deposits = simulate(MassModel.model_validate(order["model"]), order["count"], order["seed"])
    np.savez(order["output"], allow_pickle=False, **deposits)
