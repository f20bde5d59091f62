# ImageNet's WordNet ids in label order, with the names that OpenAI chose for CLIP. Two names are used twice.
n01440764: tench
n01443537: goldfish
n01484850: great white shark
n01491361: tiger shark
n01494475: hammerhead shark
n01496331: electric ray
n01498041: stingray
n01514668: rooster
n01514859: hen
n01518878: ostrich
n01530575: brambling
n01531178: goldfinch
n01532829: house finch
n01534433: junco
n01537544: indigo bunting
n01558993: American robin
n01560419: bulbul
n01580077: jay
n01582220: magpie
n01592084: chickadee
n01601694: American dipper
n01608432: kite (bird of prey)
n01614925: bald eagle
n01616318: vulture
n01622779: great grey owl
n01629819: fire salamander
n01630670: smooth newt
n01631663: newt
n01632458: spotted salamander
n01632777: axolotl
n01641577: American bullfrog
n01644373: tree frog
n01644900: tailed frog
n01664065: loggerhead sea turtle
n01665541: leatherback sea turtle
n01667114: mud turtle
n01667778: terrapin
n01669191: box turtle
n01675722: banded gecko
n01677366: green iguana
n01682714: Carolina anole
n01685808: desert grassland whiptail lizard
n01687978: agama
n01688243: frilled-necked lizard
n01689811: alligator lizard
n01692333: Gila monster
n01693334: European green lizard
n01694178: chameleon
n01695060: Komodo dragon
n01697457: Nile crocodile
n01698640: American alligator
n01704323: triceratops
n01728572: worm snake
n01728920: ring-necked snake
n01729322: eastern hog-nosed snake
n01729977: smooth green snake
n01734418: kingsnake
n01735189: garter snake
n01737021: water snake
n01739381: vine snake
n01740131: night snake
n01742172: boa constrictor
n01744401: African rock python
n01748264: Indian cobra
n01749939: green mamba
n01751748: sea snake
n01753488: Saharan horned viper
n01755581: eastern diamondback rattlesnake
n01756291: sidewinder rattlesnake
n01768244: trilobite
n01770081: harvestman
n01770393: scorpion
n01773157: yellow garden spider
n01773549: barn spider
n01773797: European garden spider
n01774384: southern black widow
n01774750: tarantula
n01775062: wolf spider
n01776313: tick
n01784675: centipede
n01795545: black grouse
n01796340: ptarmigan
n01797886: ruffed grouse
n01798484: prairie grouse
n01806143: peafowl
n01806567: quail
n01807496: partridge
n01817953: african grey parrot
n01818515: macaw
n01819313: sulphur-crested cockatoo
n01820546: lorikeet
n01824575: coucal
n01828970: bee eater
n01829413: hornbill
n01833805: hummingbird
n01843065: jacamar
n01843383: toucan
n01847000: duck
n01855032: red-breasted merganser
n01855672: goose
n01860187: black swan
n01871265: tusker
n01872401: echidna
n01873310: platypus
n01877812: wallaby
n01882714: koala
n01883070: wombat
n01910747: jellyfish
n01914609: sea anemone
n01917289: brain coral
n01924916: flatworm
n01930112: nematode
n01943899: conch
n01944390: snail
n01945685: slug
n01950731: sea slug
n01955084: chiton
n01968897: chambered nautilus
n01978287: Dungeness crab
n01978455: rock crab
n01980166: fiddler crab
n01981276: red king crab
n01983481: American lobster
n01984695: spiny lobster
n01985128: crayfish
n01986214: hermit crab
n01990800: isopod
n02002556: white stork
n02002724: black stork
n02006656: spoonbill
n02007558: flamingo
n02009229: little blue heron
n02009912: great egret
n02011460: bittern bird
n02012849: crane bird
n02013706: limpkin
n02017213: common gallinule
n02018207: American coot
n02018795: bustard
n02025239: ruddy turnstone
n02027492: dunlin
n02028035: common redshank
n02033041: dowitcher
n02037110: oystercatcher
n02051845: pelican
n02056570: king penguin
n02058221: albatross
n02066245: grey whale
n02071294: killer whale
n02074367: dugong
n02077923: sea lion
n02085620: Chihuahua
n02085782: Japanese Chin
n02085936: Maltese
n02086079: Pekingese
n02086240: Shih Tzu
n02086646: King Charles Spaniel
n02086910: Papillon
n02087046: toy terrier
n02087394: Rhodesian Ridgeback
n02088094: Afghan Hound
n02088238: Basset Hound
n02088364: Beagle
n02088466: Bloodhound
n02088632: Bluetick Coonhound
n02089078: Black and Tan Coonhound
n02089867: Treeing Walker Coonhound
n02089973: English foxhound
n02090379: Redbone Coonhound
n02090622: borzoi
n02090721: Irish Wolfhound
n02091032: Italian Greyhound
n02091134: Whippet
n02091244: Ibizan Hound
n02091467: Norwegian Elkhound
n02091635: Otterhound
n02091831: Saluki
n02092002: Scottish Deerhound
n02092339: Weimaraner
n02093256: Staffordshire Bull Terrier
n02093428: American Staffordshire Terrier
n02093647: Bedlington Terrier
n02093754: Border Terrier
n02093859: Kerry Blue Terrier
n02093991: Irish Terrier
n02094114: Norfolk Terrier
n02094258: Norwich Terrier
n02094433: Yorkshire Terrier
n02095314: Wire Fox Terrier
n02095570: Lakeland Terrier
n02095889: Sealyham Terrier
n02096051: Airedale Terrier
n02096177: Cairn Terrier
n02096294: Australian Terrier
n02096437: Dandie Dinmont Terrier
n02096585: Boston Terrier
n02097047: Miniature Schnauzer
n02097130: Giant Schnauzer
n02097209: Standard Schnauzer
n02097298: Scottish Terrier
n02097474: Tibetan Terrier
n02097658: Australian Silky Terrier
n02098105: Soft-coated Wheaten Terrier
n02098286: West Highland White Terrier
n02098413: Lhasa Apso
n02099267: Flat-Coated Retriever
n02099429: Curly-coated Retriever
n02099601: Golden Retriever
n02099712: Labrador Retriever
n02099849: Chesapeake Bay Retriever
n02100236: German Shorthaired Pointer
n02100583: Vizsla
n02100735: English Setter
n02100877: Irish Setter
n02101006: Gordon Setter
n02101388: Brittany dog
n02101556: Clumber Spaniel
n02102040: English Springer Spaniel
n02102177: Welsh Springer Spaniel
n02102318: Cocker Spaniel
n02102480: Sussex Spaniel
n02102973: Irish Water Spaniel
n02104029: Kuvasz
n02104365: Schipperke
n02105056: Groenendael dog
n02105162: Malinois
n02105251: Briard
n02105412: Australian Kelpie
n02105505: Komondor
n02105641: Old English Sheepdog
n02105855: Shetland Sheepdog
n02106030: collie
n02106166: Border Collie
n02106382: Bouvier des Flandres dog
n02106550: Rottweiler
n02106662: German Shepherd Dog
n02107142: Dobermann
n02107312: Miniature Pinscher
n02107574: Greater Swiss Mountain Dog
n02107683: Bernese Mountain Dog
n02107908: Appenzeller Sennenhund
n02108000: Entlebucher Sennenhund
n02108089: Boxer
n02108422: Bullmastiff
n02108551: Tibetan Mastiff
n02108915: French Bulldog
n02109047: Great Dane
n02109525: St. Bernard
n02109961: husky
n02110063: Alaskan Malamute
n02110185: Siberian Husky
n02110341: Dalmatian
n02110627: Affenpinscher
n02110806: Basenji
n02110958: pug
n02111129: Leonberger
n02111277: Newfoundland dog
n02111500: Great Pyrenees dog
n02111889: Samoyed
n02112018: Pomeranian
n02112137: Chow Chow
n02112350: Keeshond
n02112706: brussels griffon
n02113023: Pembroke Welsh Corgi
n02113186: Cardigan Welsh Corgi
n02113624: Toy Poodle
n02113712: Miniature Poodle
n02113799: Standard Poodle
n02113978: Mexican hairless dog (xoloitzcuintli)
n02114367: grey wolf
n02114548: Alaskan tundra wolf
n02114712: red wolf or maned wolf
n02114855: coyote
n02115641: dingo
n02115913: dhole
n02116738: African wild dog
n02117135: hyena
n02119022: red fox
n02119789: kit fox
n02120079: Arctic fox
n02120505: grey fox
n02123045: tabby cat
n02123159: tiger cat
n02123394: Persian cat
n02123597: Siamese cat
n02124075: Egyptian Mau
n02125311: cougar
n02127052: lynx
n02128385: leopard
n02128757: snow leopard
n02128925: jaguar
n02129165: lion
n02129604: tiger
n02130308: cheetah
n02132136: brown bear
n02133161: American black bear
n02134084: polar bear
n02134418: sloth bear
n02137549: mongoose
n02138441: meerkat
n02165105: tiger beetle
n02165456: ladybug
n02167151: ground beetle
n02168699: longhorn beetle
n02169497: leaf beetle
n02172182: dung beetle
n02174001: rhinoceros beetle
n02177972: weevil
n02190166: fly
n02206856: bee
n02219486: ant
n02226429: grasshopper
n02229544: cricket insect
n02231487: stick insect
n02233338: cockroach
n02236044: praying mantis
n02256656: cicada
n02259212: leafhopper
n02264363: lacewing
n02268443: dragonfly
n02268853: damselfly
n02276258: red admiral butterfly
n02277742: ringlet butterfly
n02279972: monarch butterfly
n02280649: small white butterfly
n02281406: sulphur butterfly
n02281787: gossamer-winged butterfly
n02317335: starfish
n02319095: sea urchin
n02321529: sea cucumber
n02325366: cottontail rabbit
n02326432: hare
n02328150: Angora rabbit
n02342885: hamster
n02346627: porcupine
n02356798: fox squirrel
n02361337: marmot
n02363005: beaver
n02364673: guinea pig
n02389026: common sorrel horse
n02391049: zebra
n02395406: pig
n02396427: wild boar
n02397096: warthog
n02398521: hippopotamus
n02403003: ox
n02408429: water buffalo
n02410509: bison
n02412080: ram (adult male sheep)
n02415577: bighorn sheep
n02417914: Alpine ibex
n02422106: hartebeest
n02422699: impala (antelope)
n02423022: gazelle
n02437312: arabian camel
n02437616: llama
n02441942: weasel
n02442845: mink
n02443114: European polecat
n02443484: black-footed ferret
n02444819: otter
n02445715: skunk
n02447366: badger
n02454379: armadillo
n02457408: three-toed sloth
n02480495: orangutan
n02480855: gorilla
n02481823: chimpanzee
n02483362: gibbon
n02483708: siamang
n02484975: guenon
n02486261: patas monkey
n02486410: baboon
n02487347: macaque
n02488291: langur
n02488702: black-and-white colobus
n02489166: proboscis monkey
n02490219: marmoset
n02492035: white-headed capuchin
n02492660: howler monkey
n02493509: titi monkey
n02493793: Geoffroy's spider monkey
n02494079: common squirrel monkey
n02497673: ring-tailed lemur
n02500267: indri
n02504013: Asian elephant
n02504458: African bush elephant
n02509815: red panda
n02510455: giant panda
n02514041: snoek fish
n02526121: eel
n02536864: silver salmon
n02606052: rock beauty fish
n02607072: clownfish
n02640242: sturgeon
n02641379: gar fish
n02643566: lionfish
n02655020: pufferfish
n02666196: abacus
n02667093: abaya
n02669723: academic gown
n02672831: accordion
n02676566: acoustic guitar
n02687172: aircraft carrier
n02690373: airliner
n02692877: airship
n02699494: altar
n02701002: ambulance
n02704792: amphibious vehicle
n02708093: analog clock
n02727426: apiary
n02730930: apron
n02747177: trash can
n02749479: assault rifle
n02769748: backpack
n02776631: bakery
n02777292: balance beam
n02782093: balloon
n02783161: ballpoint pen
n02786058: Band-Aid
n02787622: banjo
n02788148: baluster / handrail
n02790996: barbell
n02791124: barber chair
n02791270: barbershop
n02793495: barn
n02794156: barometer
n02795169: barrel
n02797295: wheelbarrow
n02799071: baseball
n02802426: basketball
n02804414: bassinet
n02804610: bassoon
n02807133: swimming cap
n02808304: bath towel
n02808440: bathtub
n02814533: station wagon
n02814860: lighthouse
n02815834: beaker
n02817516: military hat (bearskin or shako)
n02823428: beer bottle
n02823750: beer glass
n02825657: bell tower
n02834397: baby bib
n02835271: tandem bicycle
n02837789: bikini
n02840245: ring binder
n02841315: binoculars
n02843684: birdhouse
n02859443: boathouse
n02860847: bobsleigh
n02865351: bolo tie
n02869837: poke bonnet
n02870880: bookcase
n02871525: bookstore
n02877765: bottle cap
n02879718: hunting bow
n02883205: bow tie
n02892201: brass memorial plaque
n02892767: bra
n02894605: breakwater
n02895154: breastplate
n02906734: broom
n02909870: bucket
n02910353: buckle
n02916936: bulletproof vest
n02917067: high-speed train
n02927161: butcher shop
n02930766: taxicab
n02939185: cauldron
n02948072: candle
n02950826: cannon
n02951358: canoe
n02951585: can opener
n02963159: cardigan
n02965783: car mirror
n02966193: carousel
n02966687: tool kit
n02971356: cardboard box / carton
n02974003: car wheel
n02977058: automated teller machine
n02978881: cassette
n02979186: cassette player
n02980441: castle
n02981792: catamaran
n02988304: CD player
n02992211: cello
n02992529: mobile phone
n02999410: chain
n03000134: chain-link fence
n03000247: chain mail
n03000684: chainsaw
n03014705: storage chest
n03016953: chiffonier
n03017168: bell or wind chime
n03018349: china cabinet
n03026506: Christmas stocking
n03028079: church
n03032252: movie theater
n03041632: cleaver
n03042490: cliff dwelling
n03045698: cloak
n03047690: clogs
n03062245: cocktail shaker
n03063599: coffee mug
n03063689: coffeemaker
n03065424: spiral or coil
n03075370: combination lock
n03085013: computer keyboard
n03089624: candy store
n03095699: container ship
n03100240: convertible
n03109150: corkscrew
n03110669: cornet
n03124043: cowboy boot
n03124170: cowboy hat
n03125729: cradle
n03126707: construction crane
n03127747: crash helmet
n03127925: crate
n03131574: infant bed
n03133878: Crock Pot
n03134739: croquet ball
n03141823: crutch
n03146219: cuirass
n03160309: dam
n03179701: desk
n03180011: desktop computer
n03187595: rotary dial telephone
n03188531: diaper
n03196217: digital clock
n03197337: digital watch
n03201208: dining table
n03207743: dishcloth
n03207941: dishwasher
n03208938: disc brake
n03216828: dock
n03218198: dog sled
n03220513: dome
n03223299: doormat
n03240683: drilling rig
n03249569: drum
n03250847: drumstick
n03255030: dumbbell
n03259280: Dutch oven
n03271574: electric fan
n03272010: electric guitar
n03272562: electric locomotive
n03290653: entertainment center
n03291819: envelope
n03297495: espresso machine
n03314780: face powder
n03325584: feather boa
n03337140: filing cabinet
n03344393: fireboat
n03345487: fire truck
n03347037: fire screen
n03355925: flagpole
n03372029: flute
n03376595: folding chair
n03379051: football helmet
n03384352: forklift
n03388043: fountain
n03388183: fountain pen
n03388549: four-poster bed
n03393912: freight car
n03394916: French horn
n03400231: frying pan
n03404251: fur coat
n03417042: garbage truck
n03424325: gas mask or respirator
n03425413: gas pump
n03443371: goblet
n03444034: go-kart
n03445777: golf ball
n03445924: golf cart
n03447447: gondola
n03447721: gong
n03450230: gown
n03452741: grand piano
n03457902: greenhouse
n03459775: radiator grille
n03461385: grocery store
n03467068: guillotine
n03476684: hair clip
n03476991: hair spray
n03478589: half-track
n03481172: hammer
n03482405: hamper
n03483316: hair dryer
n03485407: hand-held computer
n03485794: handkerchief
n03492542: hard disk drive
n03494278: harmonica
n03495258: harp
n03496892: combine harvester
n03498962: hatchet
n03527444: holster
n03529860: home theater
n03530642: honeycomb
n03532672: hook
n03534580: hoop skirt
n03535780: gymnastic horizontal bar
n03538406: horse-drawn vehicle
n03544143: hourglass
n03584254: iPod
n03584829: clothes iron
n03590841: carved pumpkin
n03594734: jeans
n03594945: jeep
n03595614: T-shirt
n03598930: jigsaw puzzle
n03599486: rickshaw
n03602883: joystick
n03617480: kimono
n03623198: knee pad
n03627232: knot
n03630383: lab coat
n03633091: ladle
n03637318: lampshade
n03642806: laptop computer
n03649909: lawn mower
n03657121: lens cap
n03658185: letter opener
n03661043: library
n03662601: lifeboat
n03666591: lighter
n03670208: limousine
n03673027: ocean liner
n03676483: lipstick
n03680355: slip-on shoe
n03690938: lotion
n03691459: music speaker
n03692522: loupe magnifying glass
n03697007: sawmill
n03706229: magnetic compass
n03709823: messenger bag
n03710193: mailbox
n03710637: tights
n03710721: one-piece bathing suit
n03717622: manhole cover
n03720891: maraca
n03721384: marimba
n03724870: mask
n03729826: matchstick
n03733131: maypole
n03733281: maze
n03733805: measuring cup
n03742115: medicine cabinet
n03743016: megalith
n03759954: microphone
n03761084: microwave oven
n03763968: military uniform
n03764736: milk can
n03769881: minibus
n03770439: miniskirt
n03770679: minivan
n03773504: missile
n03775071: mitten
n03775546: mixing bowl
n03776460: mobile home
n03777568: ford model t
n03777754: modem
n03781244: monastery
n03782006: monitor
n03785016: moped
n03786901: mortar and pestle
n03787032: graduation cap
n03788195: mosque
n03788365: mosquito net
n03791053: vespa
n03792782: mountain bike
n03792972: tent
n03793489: computer mouse
n03794056: mousetrap
n03796401: moving van
n03803284: muzzle
n03804744: metal nail
n03814639: neck brace
n03814906: necklace
n03825788: baby pacifier
n03832673: notebook computer
n03837869: obelisk
n03838899: oboe
n03840681: ocarina
n03841143: odometer
n03843555: oil filter
n03854065: pipe organ
n03857828: oscilloscope
n03866082: overskirt
n03868242: bullock cart
n03868863: oxygen mask
n03871628: product packet / packaging
n03873416: paddle
n03874293: paddle wheel
n03874599: padlock
n03876231: paintbrush
n03877472: pajamas
n03877845: palace
n03884397: pan flute
n03887697: paper towel
n03888257: parachute
n03888605: parallel bars
n03891251: park bench
n03891332: parking meter
n03895866: railroad car
n03899768: patio
n03902125: payphone
n03903868: pedestal
n03908618: pencil case
n03908714: pencil sharpener
n03916031: perfume
n03920288: Petri dish
n03924679: photocopier
n03929660: plectrum
n03929855: Pickelhaube
n03930313: picket fence
n03930630: pickup truck
n03933933: pier
n03935335: piggy bank
n03937543: pill bottle
n03938244: pillow
n03942813: ping-pong ball
n03944341: pinwheel
n03947888: pirate ship
n03950228: drink pitcher
n03954731: block plane
n03956157: planetarium
n03958227: plastic bag
n03961711: plate rack
n03967562: farm plow
n03970156: plunger
n03976467: Polaroid camera
n03976657: pole
n03977966: police van
n03980874: poncho
n03982430: pool table
n03983396: soda bottle
n03991062: plant pot
n03992509: potter's wheel
n03995372: power drill
n03998194: prayer rug
n04004767: printer
n04005630: prison
n04008634: missile
n04009552: projector
n04019541: hockey puck
n04023962: punching bag
n04026417: purse
n04033901: quill
n04033995: quilt
n04037443: race car
n04039381: racket
n04040759: radiator
n04041544: radio
n04044716: radio telescope
n04049303: rain barrel
n04065272: recreational vehicle
n04067472: fishing casting reel
n04069434: reflex camera
n04070727: refrigerator
n04074963: remote control
n04081281: restaurant
n04086273: revolver
n04090263: rifle
n04099969: rocking chair
n04111531: rotisserie
n04116512: eraser
n04118538: rugby ball
n04118776: ruler measuring stick
n04120489: sneaker
n04125021: safe
n04127249: safety pin
n04131690: salt shaker
n04133789: sandal
n04136333: sarong
n04141076: saxophone
n04141327: scabbard
n04141975: weighing scale
n04146614: school bus
n04147183: schooner
n04149813: scoreboard
n04152593: CRT monitor
n04153751: screw
n04154565: screwdriver
n04162706: seat belt
n04179913: sewing machine
n04192698: shield
n04200800: shoe store
n04201297: shoji screen / room divider
n04204238: shopping basket
n04204347: shopping cart
n04208210: shovel
n04209133: shower cap
n04209239: shower curtain
n04228054: ski
n04229816: balaclava ski mask
n04235860: sleeping bag
n04238763: slide rule
n04239074: sliding door
n04243546: slot machine
n04251144: snorkel
n04252077: snowmobile
n04252225: snowplow
n04254120: soap dispenser
n04254680: soccer ball
n04254777: sock
n04258138: solar thermal collector
n04259630: sombrero
n04263257: soup bowl
n04264628: keyboard space bar
n04265275: space heater
n04266014: space shuttle
n04270147: spatula
n04273569: motorboat
n04275548: spider web
n04277352: spindle
n04285008: sports car
n04286575: spotlight
n04296562: stage
n04310018: steam locomotive
n04311004: through arch bridge
n04311174: steel drum
n04317175: stethoscope
n04325704: scarf
n04326547: stone wall
n04328186: stopwatch
n04330267: stove
n04332243: strainer
n04335435: tram
n04336792: stretcher
n04344873: couch
n04346328: stupa
n04347754: submarine
n04350905: suit
n04355338: sundial
n04355933: sunglasses
n04356056: sunglasses
n04357314: sunscreen
n04366367: suspension bridge
n04367480: mop
n04370456: sweatshirt
n04371430: swim trunks / shorts
n04371774: swing
n04372370: electrical switch
n04376876: syringe
n04380533: table lamp
n04389033: tank
n04392985: tape player
n04398044: teapot
n04399382: teddy bear
n04404412: television
n04409515: tennis ball
n04417672: thatched roof
n04418357: front curtain
n04423845: thimble
n04428191: threshing machine
n04429376: throne
n04435653: tile roof
n04442312: toaster
n04443257: tobacco shop
n04447861: toilet seat
n04456115: torch
n04458633: totem pole
n04461696: tow truck
n04462240: toy store
n04465501: tractor
n04467665: semi-trailer truck
n04476259: tray
n04479046: trench coat
n04482393: tricycle
n04483307: trimaran
n04485082: tripod
n04486054: triumphal arch
n04487081: trolleybus
n04487394: trombone
n04493381: hot tub
n04501370: turnstile
n04505470: typewriter keyboard
n04507155: umbrella
n04509417: unicycle
n04515003: upright piano
n04517823: vacuum cleaner
n04522168: vase
n04523525: vaulted or arched ceiling
n04525038: velvet fabric
n04525305: vending machine
n04532106: vestment
n04532670: viaduct
n04536866: violin
n04540053: volleyball
n04542943: waffle iron
n04548280: wall clock
n04548362: wallet
n04550184: wardrobe
n04552348: military aircraft
n04553703: sink
n04554684: washing machine
n04557648: water bottle
n04560804: water jug
n04562935: water tower
n04579145: whiskey jug
n04579432: whistle
n04584207: hair wig
n04589890: window screen
n04590129: window shade
n04591157: Windsor tie
n04591713: wine bottle
n04592741: airplane wing
n04596742: wok
n04597913: wooden spoon
n04599235: wool
n04604644: split-rail fence
n04606251: shipwreck
n04612504: sailboat
n04613696: yurt
n06359193: website
n06596364: comic book
n06785654: crossword
n06794110: traffic or street sign
n06874185: traffic light
n07248320: dust jacket
n07565083: menu
n07579787: plate
n07583066: guacamole
n07584110: consomme
n07590611: hot pot
n07613480: trifle
n07614500: ice cream
n07615774: popsicle
n07684084: baguette
n07693725: bagel
n07695742: pretzel
n07697313: cheeseburger
n07697537: hot dog
n07711569: mashed potatoes
n07714571: cabbage
n07714990: broccoli
n07715103: cauliflower
n07716358: zucchini
n07716906: spaghetti squash
n07717410: acorn squash
n07717556: butternut squash
n07718472: cucumber
n07718747: artichoke
n07720875: bell pepper
n07730033: cardoon
n07734744: mushroom
n07742313: Granny Smith apple
n07745940: strawberry
n07747607: orange
n07749582: lemon
n07753113: fig
n07753275: pineapple
n07753592: banana
n07754684: jackfruit
n07760859: cherimoya (custard apple)
n07768694: pomegranate
n07802026: hay
n07831146: carbonara
n07836838: chocolate syrup
n07860988: dough
n07871810: meatloaf
n07873807: pizza
n07875152: pot pie
n07880968: burrito
n07892512: red wine
n07920052: espresso
n07930864: tea cup
n07932039: eggnog
n09193705: mountain
n09229709: bubble
n09246464: cliff
n09256479: coral reef
n09288635: geyser
n09332890: lakeshore
n09399592: promontory
n09421951: sandbar
n09428293: beach
n09468604: valley
n09472597: volcano
n09835506: baseball player
n10148035: bridegroom
n10565667: scuba diver
n11879895: rapeseed
n11939491: daisy
n12057211: yellow lady's slipper
n12144580: corn
n12267677: acorn
n12620546: rose hip
n12768682: horse chestnut seed
n12985857: coral fungus
n12998815: agaric
n13037406: gyromitra
n13040303: stinkhorn mushroom
n13044778: earth star fungus
n13052670: hen of the woods mushroom
n13054560: bolete
n13133613: corn cob
n15075141: toilet paper
