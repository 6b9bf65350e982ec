// What the tests of tokenizers and corpora share.
#pragma once

#include "data/dataset/open_corpus.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// One of those that tests/oracle/make_tokenizer_fixtures.py trains.
inline std::shared_ptr<const Tokenizer> family(const std::string& name) {
  return make_tokenizer(fixture_path("tokenizers/" + name));
}

inline std::shared_ptr<const Tokenizer> with_template(const std::string& source) {
  TokenizerFiles files = family("qwen2")->files();
  files["chat_template.jinja"] = source;
  return make_tokenizer("changed", files);
}

inline std::shared_ptr<const Tokenizer> with_tools() {
  return with_template(read_bytes(source_path("configs/tools.jinja")));
}

using Documents = std::vector<std::vector<int64_t>>;

inline Documents documents_of(const Corpus& corpus) {
  Documents documents;
  for (int64_t i = 0; i < corpus.documents(); ++i) {
    corpus.read(corpus.start_of(i), documents.emplace_back(corpus.start_of(i + 1) - corpus.start_of(i)));
  }
  return documents;
}

inline std::string repeated(const std::string& text, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += text;
  return whole;
}

inline std::unique_ptr<Corpus> open_records(const std::string& lines, std::shared_ptr<const Tokenizer> tokenizer,
                                            bool skips = false) {
  const TemporaryFolder folder;
  return open_corpus(folder.write("a.jsonl", lines), {"", "text", skips}, std::move(tokenizer));
}

/// All of its text, with each response in «».
inline std::string marked(const Corpus& corpus) {
  std::vector<int64_t> ids(corpus.tokens());
  std::vector<std::uint8_t> flags(corpus.tokens());
  corpus.read(0, ids);
  corpus.read_response_flags(0, flags);
  std::string text;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (flags[i] == 1 && (i == 0 || flags[i - 1] == 0)) text += "«";
    text += corpus.tokenizer()->spelling(static_cast<int32_t>(ids[i]));
    if (flags[i] == 1 && (i + 1 == ids.size() || flags[i + 1] == 0)) text += "»";
  }
  return text;
}

}  // namespace lockstep::test
