// The CPU back end's two ways to share work among its OpenMP threads. Bodies must not throw.
#pragma once

#include "core/function_ref.h"
#include "core/integer.h"

namespace lockstep::cpu {

/// What arithmetic does with fp32's subnormals. Flushing them is faster on x86.
enum class Subnormals : std::uint8_t { flush, keep };

/// Gives each thread one contiguous range of [0, count). `cost` is the number of elements in an item: if the total is
/// too small to be worth a fork, the calling thread does it all.
void parallel_for(int64_t count, int64_t cost, FunctionRef<void(Range)> body,
                  Subnormals subnormals = Subnormals::flush);

/// Hands out tasks of uneven cost, in order, to whichever thread is free. Results must not depend on `thread`.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t task, int thread)> body);

int thread_count();
/// Sets the thread count of the parallel regions that the calling thread starts, oneDNN's included.
void set_thread_count(int threads);

/// Whether the calling thread runs ops for a bitwise back end. Its parallel regions then keep subnormals, because x86
/// and Arm flush them by different rules.
bool is_bitwise();
void set_bitwise(bool is_on);

}  // namespace lockstep::cpu
