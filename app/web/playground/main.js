// Starts the page. store.js explains how its parts fit together.

import { showBrush } from "./brush.js";
import { followComparison } from "./comparison.js";
import { showControls } from "./controls.js";
import { showEasel } from "./easel.js";
import { followStrokes } from "./painting.js";
import { followSource } from "./pictures.js";
import { showComparison } from "./results.js";
import { keepSession } from "./session.js";
import { showSnippets } from "./snippets.js";
import { showStatus } from "./status.js";
import { followStory, showStepper } from "./stepper.js";

keepSession();

// The work, each after what it needs.
followSource();
followComparison();
followStrokes();
followStory();

// The views.
showStatus();
showControls();
showComparison();
showBrush();
showEasel();
showStepper();
showSnippets();
