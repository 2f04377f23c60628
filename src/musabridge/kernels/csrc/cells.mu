// One step of a recurrent layer.
#include "cells.muh"

EXPORT(lstm, Lstm, FLOATS)
EXPORT(lstm_backward, LstmBackward, FLOATS)
EXPORT(gru, Gru, FLOATS)
EXPORT(gru_backward, GruBackward, FLOATS)
