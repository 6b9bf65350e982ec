// The input is a JSONL file, in any encoding and maybe compressed.
#include "data/dataset/open_corpus.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/read_all.h"
#include "tests/support/files.h"

namespace lockstep::test {

void fuzz(std::string_view input) {
  static const TemporaryFolder folder;
  static const std::array tokenizers = {make_tokenizer(fixture_path("tokenizers/llama2")),
                                        make_tokenizer(fixture_path("tokenizers/qwen3"))};
  const std::string path = folder.write("a.jsonl", input);
  const DocumentFormat format{.text_key = "text",
                              .skip_bad_records = true,
                              .pairs = input.size() % 2 == 0 ? Pairs::those_with_no_other_shape : Pairs::all};
  for (const auto& tokenizer : tokenizers) read_all(*open_corpus(path, format, tokenizer));
}

}  // namespace lockstep::test
