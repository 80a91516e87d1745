import { onNewKey } from "./api.js";
import { startStepper } from "./stepper.js";
import { startWorkbench } from "./workbench.js";

function start() {
  startWorkbench();
  startStepper();
}

onNewKey(start);
start();
