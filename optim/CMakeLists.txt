lockstep_layer(optim
  SOURCES adamw.cpp gradient_clipper.cpp lr_schedule.cpp segments.cpp
          muon/matrix_exchange.cpp muon/muon.cpp muon/newton_schulz.cpp muon/waves.cpp
  USES core parallel)
