#pragma once

#include "model/hugging_face/weight_writer.h"
#include "monitoring/log.h"

namespace lockstep {

struct ExportRequest {
  std::string model;      ///< a run, a checkpoint or a Hugging Face folder
  std::string base;       ///< where the base model of its LoRA adapters is, if that has moved
  std::string tokenizer;  ///< for a model that records none
  std::filesystem::path output;
  bool merges_adapters = false;
  hugging_face::WeightFormat format;
};

/// Writes a Hugging Face folder: a model for transformers or, for LoRA adapters that are not merged, an adapter for
/// peft. The folder must be new or empty, and gets its files only once they are all complete. The job must have one
/// rank.
void export_model(const ExportRequest& request, World& world, Log& log);

}  // namespace lockstep
