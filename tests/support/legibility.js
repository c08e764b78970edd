// What a person would find wrong with a page, as a list of sentences. `phone.py` runs this in the page.
() => {
  const canvas = Object.assign(document.createElement("canvas"), { width: 1, height: 1 });
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  const style = getComputedStyle;
  const name = (element) => `${element.localName} "${(element.name || element.textContent || "").trim().slice(0, 40)}"`;
  const isShown = (element) =>
    element.checkVisibility({ visibilityProperty: true }) && element.getBoundingClientRect().width > 1;
  const andAbove = (element) => (element ? [...andAbove(element.parentElement), element] : []);
  const backgrounds = (element) => andAbove(element).map((layer) => style(layer).backgroundColor);

  // WCAG's relative luminance, of colours painted over one another on white.
  function luminance(colours) {
    for (const colour of ["white", ...colours]) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  function contrast(colour, behind) {
    const pair = [luminance(behind), luminance([...behind, colour])];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  }

  function looks() {
    const faults = [];
    if (luminance(backgrounds(document.body)) > 0.05) faults.push("The page is not dark");
    if (document.documentElement.scrollWidth > innerWidth) faults.push("The page scrolls sideways");
    for (const element of document.body.querySelectorAll(":not(:disabled, option)")) {
      const isBox = element.matches("textarea, select, input:not([type=checkbox], [type=radio])");
      const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
      if (!(isBox || hasText) || !isShown(element)) continue;
      const ratio = contrast(style(element)[element instanceof SVGElement ? "fill" : "color"], backgrounds(element));
      if (ratio < 4.5) faults.push(`${name(element)} has a contrast of ${ratio.toFixed(1)}`);
      const hint = element.matches(":placeholder-shown") && style(element, "::placeholder").color;
      if (hint && contrast(hint, backgrounds(element)) < 4.5) faults.push(`${name(element)} has a faint hint`);
      if (isBox && luminance(backgrounds(element)) > 0.5) faults.push(`${name(element)} is a light box`);
    }
    return faults;
  }

  // A redraw during the walk would replace the controls that it counts.
  for (const region of document.querySelectorAll("[data-live]")) delete region.dataset.live;
  // Tab stops at one radio button of a group, and at a picker's own box rather than its select.
  const controls = "a[href], button, summary, textarea, select, input:not([type=radio]:not(:checked)), [role=combobox]";
  const isUsable = (control) => isShown(control) && !control.matches(":disabled, [tabindex='-1']");
  const unreached = new Set([...document.querySelectorAll(controls)].filter(isUsable));
  const faults = new Set(looks());

  function checkFocus(control) {
    for (const reached of [control, control.closest("[role=combobox]")]) unreached.delete(reached);
    const [box] = control.getClientRects();
    const y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
    // In a table that scrolls, the browser is content to show a part of it.
    const across = [0.1, 0.5, 0.9].map((share) => box.left + share * box.width);
    const isSeen = across.some((x) => control.contains(document.elementFromPoint(x, y)));
    if (!isSeen) faults.add(`${name(control)} is hidden while it has the focus`);
    // The browser itself marks the button inside a date's box.
    if (!control.matches(":focus")) return;
    const parts = [control, control.closest("label"), control.closest(".select2-selection")].filter(Boolean);
    const marked = parts.some((part) => {
      const { outlineStyle, outlineWidth, outlineColor, opacity } = style(part);
      const isDrawn = outlineStyle !== "none" && parseFloat(outlineWidth) > 0 && opacity !== "0";
      // The browser's own ring has two tones, so it shows on any background.
      return isDrawn && (outlineStyle === "auto" || contrast(outlineColor, backgrounds(part.parentElement)) >= 3);
    });
    if (!marked) faults.add(`${name(control)} does not show that it has the focus`);
  }

  // The walk goes from before the page's first control to after its last, where further presses do nothing.
  const [start, end] = ["prepend", "append"].map((where) => {
    const stop = Object.assign(document.createElement("span"), { tabIndex: 0 });
    document.body[where](stop);
    return stop;
  });
  start.focus();
  function onKey(event) {
    if (event.target === end) event.preventDefault();
    else if (![start, document.body].includes(event.target)) checkFocus(event.target);
  }
  addEventListener("keydown", onKey, true);

  return {
    left: () => (document.activeElement === end ? 0 : unreached.size + 1),
    finish() {
      removeEventListener("keydown", onKey, true);
      start.remove();
      end.remove();
      return [...faults, ...[...unreached].map((control) => `Tab never reaches ${name(control)}`)];
    },
  };
}
