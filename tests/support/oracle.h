#pragma once

#include <array>

#include "tests/support/rig.h"

namespace lockstep::test {

/// The cases of tests/oracle/make_model_fixtures.py.
inline constexpr std::array kOracleCases = {"gpt2",        "llama",       "gpt2_fresh",
                                            "llama_fresh", "gpt2_packed", "llama_packed"};

/// Trains one of them, and expects PyTorch's raw gradients, and its losses and norms over ten steps.
void expect_pytorch_results(const std::string& name, const Overrides& overrides, World* world,
                            std::unique_ptr<Backend> backend);

/// Expects PyTorch's first raw gradients times each of `sizes` in turn, from one trainer whose loss is scaled by as
/// much.
void expect_pytorch_gradients_at(const std::string& name, const Overrides& overrides, const std::vector<double>& sizes);

}  // namespace lockstep::test
