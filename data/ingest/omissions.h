#pragma once

#include "data/chat/chat_format.h"
#include "data/ingest/remarks.h"

namespace lockstep {

/// Adds a remark for each content, field or tool of a conversation that the chat template has left out of its text.
void note_omissions(const Chat& chat, const ChatFormat& format, const ChatFormat::Transcript& transcript,
                    Remarks& remarks);

}  // namespace lockstep
