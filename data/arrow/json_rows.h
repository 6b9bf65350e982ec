#pragma once

#include <arrow/record_batch.h>
#include <string>

namespace lockstep {

/// Appends one row as a JSON object.
///
/// Within a column, a struct's null members are left out: a table gives every struct the members of all, so that the
/// arguments of one tool would otherwise have those of every other. NaN and infinity become null, bytes that are no
/// text become {"bytes": COUNT}, and dates and the like become text.
void append_row(const arrow::RecordBatch& batch, int64_t row, std::string& json);

}  // namespace lockstep
