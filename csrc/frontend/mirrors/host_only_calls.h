/* Windows, files and a few other calls get no mirrors. An MPI that knows no devices would crash in
   them, so they give an error. */
#pragma once

void take_host_only_calls(void);
