#pragma once

#include "training/data/datasets.h"

namespace lockstep {

/// Opens the datasets' files, settles which tokenizer they have in common, and resolves the keys that follow from it.
/// The datasets have no samplers yet. It makes no collective call.
Datasets open_corpora(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, Log& log);

}  // namespace lockstep
