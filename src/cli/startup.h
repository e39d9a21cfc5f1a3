/* src/cli/startup.h: sets up OpenBLAS and malloc for this process. */
#pragma once

/* For main to call before any thread starts. It may start the program afresh. */
void bd_cli_set_up_libraries(char **argv);
