#!/bin/sh
# Rebuilds the shipped weights and particle library, keeping the training libraries in the folder given.
# Needs the geant4 extra and $GEANT4_DATA_DIR. Takes about an hour of one core.
set -eu
work=${1:?give a folder for the libraries}
frames=$(dirname "$0")/../survey/xsurvey/frames

library() { [ -e "$work/$1.npz" ] || xsurvey frames particles "$1" --protons "$2" --seed "$3" -o "$work/$1.npz"; }
library open 6400000 1
library plate 3200000 2
library compact 3000000 3
library heavy 6400000 4

for method in context cascade; do
    xsurvey frames train "$work/open.npz" "$work/heavy.npz" "$work/compact.npz" "$work/plate.npz" \
        --method "$method" -o "$frames/filters/data/$method.safetensors" --overwrite
done
# Another seed, so that the demo and the tests do not run on training data.
xsurvey frames particles plate --protons 120000 --seed 100 -o "$frames/simulation/data/demo_particles.npz" --overwrite
