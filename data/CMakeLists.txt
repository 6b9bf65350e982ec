lockstep_layer(data
  SOURCES batches.cpp blend.cpp example_sampler.cpp example_source.cpp history.cpp masks.cpp order_cache.cpp
          pair_sampler.cpp sampler.cpp
          chat/chat_format.cpp chat/expression.cpp chat/filters.cpp chat/functions.cpp chat/lexer.cpp chat/methods.cpp
          chat/notation.cpp chat/operators.cpp chat/template.cpp chat/tool_calls.cpp chat/turn_markers.cpp
          chat/value.cpp
          dataset/corpus.cpp dataset/guarded_mapping.cpp dataset/indexed_corpus.cpp dataset/indexed_writer.cpp
          dataset/open_corpus.cpp dataset/output_claim.cpp dataset/tokenizer_record.cpp dataset/watched_file.cpp
          ingest/chunks.cpp ingest/conversation.cpp ingest/documents.cpp ingest/file_format.cpp ingest/input_files.cpp
          ingest/json_array.cpp ingest/omissions.cpp ingest/pairs.cpp ingest/record_fields.cpp ingest/record_view.cpp
          ingest/records.cpp ingest/remarks.cpp ingest/separator.cpp ingest/special_tokens.cpp
          ingest/tokenized_record.cpp
          tokenizer/bpe.cpp tokenizer/bpe_tokenizer.cpp tokenizer/byte_tokenizer.cpp tokenizer/cut.cpp
          tokenizer/decoder.cpp tokenizer/files.cpp tokenizer/normalizer.cpp tokenizer/oniguruma.cpp
          tokenizer/pattern.cpp tokenizer/pipeline.cpp tokenizer/pre_tokenizer.cpp tokenizer/rewrite.cpp
          tokenizer/settings.cpp tokenizer/steps.cpp tokenizer/token_finder.cpp tokenizer/tokenizer.cpp
          tokenizer/unicode.cpp tokenizer/vocabulary.cpp
  USES core
  PRIVATE external::pcre2 external::utf8proc external::xxhash Threads::Threads)

if(TARGET external::arrow)
  lockstep_module(arrow SOURCES arrow/json_rows.cpp arrow/readers.cpp LINKS lockstep_core external::arrow COMPONENT main)
  lockstep_unify(lockstep_arrow)
  if(arrow_libraries) # the wheel's go beside the module, with their licence
    set_target_properties(lockstep_arrow PROPERTIES INSTALL_RPATH $ORIGIN)
    install(FILES ${arrow_libraries} DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT main)
    install(FILES ${LOCKSTEP_ARROW_WHEEL}/LICENSE.txt ${LOCKSTEP_ARROW_WHEEL}/NOTICE.txt
            DESTINATION ${CMAKE_INSTALL_DOCDIR}/apache-arrow COMPONENT main)
  endif()
endif()
