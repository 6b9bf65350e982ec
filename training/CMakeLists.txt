file(GLOB profiles CONFIGURE_DEPENDS plan/profiles/*.yaml)
foreach(profile ${profiles})
  cmake_path(GET profile STEM name)
  file(READ ${profile} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profile})
endforeach()
configure_file(plan/profiles.cpp.in plan/profiles.cpp @ONLY)

lockstep_layer(training
  SOURCES batch_totals.cpp evaluation.cpp flops_counter.cpp forward_pass.cpp generation.cpp inference.cpp loop.cpp
          model_shard.cpp stage_runner.cpp train.cpp trainer.cpp
          checkpoint/conditions.cpp checkpoint/contents.cpp checkpoint/digest.cpp checkpoint/fp8_state.cpp
          checkpoint/manifest.cpp checkpoint/reader.cpp checkpoint/replica_check.cpp checkpoint/retention.cpp
          checkpoint/saver.cpp checkpoint/search.cpp checkpoint/shards.cpp checkpoint/standing.cpp checkpoint/store.cpp
          commands/benchmark.cpp commands/comparison.cpp commands/evaluate.cpp commands/export.cpp
          commands/export_folder.cpp commands/replay.cpp commands/save_benchmark.cpp commands/verification.cpp
          config/config.cpp config/describe.cpp config/field.cpp config/hints.cpp config/layout.cpp config/length.cpp
          config/model_keys.cpp config/parse.cpp config/resolve.cpp config/resolve_experts.cpp config/resolve_lora.cpp
          config/schema.cpp config/update_rules.cpp config/yaml.cpp config/yaml_hints.cpp
          control/output_relay.cpp control/resume_command.cpp control/run_files.cpp control/run_folder.cpp
          control/run_lock.cpp control/status.cpp control/stop.cpp control/supervisor.cpp control/watchdog.cpp
          data/batch_text.cpp data/continuity.cpp data/dataset_opener.cpp data/datasets.cpp data/earlier_readings.cpp
          data/example_formats.cpp data/identity.cpp data/padding.cpp data/random_batches.cpp
          data/reference_scores.cpp data/remark_text.cpp data/run_data.cpp
          device/attention_path.cpp device/bitwise_proof.cpp device/device.cpp device/gpu_proof.cpp device/gpu_setup.cpp
          device/peak.cpp device/proof_step.cpp
          library/callback_runner.cpp library/custom_config.cpp library/custom_samples.cpp library/meetings.cpp
          library/sharded_model.cpp
          megatron/flags.cpp megatron/import.cpp megatron/script.cpp
          monitors/alerts.cpp monitors/divergence.cpp monitors/early_stopping.cpp monitors/loss_basis.cpp
          monitors/monitors.cpp monitors/reporter.cpp monitors/routing.cpp
          objectives/cross_entropy.cpp objectives/distillation.cpp objectives/dpo.cpp objectives/objective.cpp
          objectives/reference.cpp objectives/sample_objective.cpp
          plan/admission.cpp plan/costs.cpp plan/dry_run.cpp plan/estimate.cpp plan/hardware.cpp plan/headroom.cpp
          plan/host_memory.cpp plan/layout_search.cpp plan/measurement.cpp plan/op_work.cpp plan/plan.cpp
          plan/presentation.cpp plan/rough_model.cpp plan/simulated_step.cpp plan/simulation.cpp
          weights/frozen_head.cpp weights/held_model.cpp weights/identity.cpp weights/lineage.cpp weights/loading.cpp
          weights/model_files.cpp weights/resume_state.cpp weights/stored_model.cpp weights/teacher.cpp
          ${CMAKE_CURRENT_BINARY_DIR}/plan/profiles.cpp
  USES core cpu parallel data model optim monitoring
  PRIVATE yaml-cpp::yaml-cpp
  APART config control device megatron monitors plan)
target_include_directories(lockstep_training PUBLIC include) # the public headers that this layer owns
